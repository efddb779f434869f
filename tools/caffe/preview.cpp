// `caffe preview`: a sheet of the samples that a net's data layer gives, with their labels.
#include <filesystem>
#include <numeric>

#include "caffe/data/augment/transform.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/overwrite.hpp"
#include "caffe/layers/data/loaders.hpp"
#include "caffe/layers/pipeline_data_layer.hpp"
#include "caffe/user_config.hpp"
#include "commands.hpp"

#ifdef USE_OPENCV
#include <opencv2/imgproc.hpp>
#endif

DEFINE_string(output, "preview.png", "The image file to write.");
DEFINE_int32(count, 32, "How many samples to show.");
DEFINE_string(layer, "", "The data layer's name, if not the net's first.");

namespace caffe::cli {

#ifdef USE_OPENCV

namespace {

struct PreviewTile {
  cv::Mat pixels;
  string caption;
  vector<core::Box> boxes;
};

LayerParameter FindDataLayer() {
  const Phase phase = PhaseFromFlags().value_or(TRAIN);
  NetParameter net;
  Net<float>::FilterNet(ReadModel(phase).param, &net);
  for (LayerParameter& layer : *net.mutable_layer()) {
    const bool reads_images = layer.type() == "Data" || layer.type() == "ImageData" ||
                              layer.type() == "WindowData" || layer.type() == "AnnotatedData" ||
                              core::IsMaskDataType(layer.type());
    if (!reads_images || (!FLAGS_layer.empty() && layer.name() != FLAGS_layer)) continue;
    if (!layer.has_phase()) layer.set_phase(phase);
    return layer;
  }
  throw Error(FLAGS_model,
              " has no Data, AnnotatedData, ImageData, ImageMaskData or WindowData layer",
              FLAGS_layer.empty() ? "" : Text(" named \"", FLAGS_layer, '"'), " in phase ",
              Phase_Name(phase));
}

/// Leaves only the subtraction of a colour, which is easily undone, and which padding and erased
/// pixels then show. That of a mean file is its mean.
void DropNormalisation(LayerParameter& layer) {
  TransformationParameter& transform = *layer.mutable_transform_param();
  transform.clear_scale();
  transform.clear_std_value();
  if (layer.has_window_data_param()) layer.mutable_window_data_param()->clear_scale();
  if (!transform.has_mean_file()) return;
  const core::Transform checked(transform, TEST);
  const std::span<const float> mean = checked.mean<float>();
  transform.clear_mean_file();
  transform.add_mean_value(static_cast<float>(std::accumulate(mean.begin(), mean.end(), 0.0) /
                                              static_cast<double>(mean.size())));
}

/// The first three channels as blue, green and red; of fewer, the first as gray.
cv::Mat PixelsOf(const Blob<float>& images, int n, const TransformationParameter& transform) {
  vector<cv::Mat> planes(3);
  for (int i = 0; i < 3; ++i) {
    const int c = images.channels() >= 3 ? i : 0;
    const float mean =
        transform.mean_value().empty() ? 0 : transform.mean_value(c % transform.mean_value_size());
    const cv::Mat values(images.height(), images.width(), CV_32F,
                         const_cast<float*>(&images.host_data()[images.offset(n, c)]));
    values.convertTo(planes[i], CV_8U, 1, mean);
  }
  cv::Mat pixels;
  cv::merge(planes, pixels);
  return pixels;
}

string CaptionOf(const Blob<float>& labels, int n, const vector<string>& classes) {
  const auto values = labels.host_data().subspan(n * labels.count(1), labels.count(1));
  std::ostringstream caption;
  caption.precision(8);
  for (const float value : values) {
    value == std::trunc(value) ? caption << value << ' ' : caption << Text(value) << ' ';
  }
  if (!classes.empty()) caption << classes.at(static_cast<size_t>(values[0]));
  return caption.str();
}

/// From AnnotatedData's rows. The caption lists the boxes' classes.
void AddObjects(const Blob<float>& rows, int n, PreviewTile& tile) {
  for (int at = 0; at < rows.count(); at += core::kObjectColumns) {
    const float* row = &rows.host_data()[at];
    if (row[core::kObjectImage] != static_cast<float>(n)) continue;
    tile.boxes.push_back(core::Box::At(row + core::kObjectBox));
    tile.caption += Text(row[core::kObjectClass], ' ');
  }
}

/// Tints each class but the first. The caption lists the classes.
void AddMask(const Blob<float>& masks, int n, PreviewTile& tile) {
  constexpr int kHues = 180, kHueStep = 67;
  cv::Mat labels;
  cv::resize(cv::Mat(masks.height(), masks.width(), CV_32F,
                     const_cast<float*>(&masks.host_data()[masks.offset(n)])),
             labels, tile.pixels.size(), 0, 0, cv::INTER_NEAREST);
  for (const float label : std::set<float>(labels.begin<float>(), labels.end<float>())) {
    tile.caption += Text(label, ' ');
    if (label == 0) continue;
    cv::Mat tint(labels.size(), CV_8UC3,
                 cv::Scalar(std::fmod(label * kHueStep, kHues), UINT8_MAX, UINT8_MAX));
    cv::cvtColor(tint, tint, cv::COLOR_HSV2BGR);
    cv::Mat(tile.pixels / 2 + tint / 2).copyTo(tile.pixels, labels == label);
  }
}

vector<PreviewTile> DrawSamples(const LayerParameter& param) {
  Blob<float> images;
  Blob<float> labels;
  const Blobs<float> tops = {&images, &labels};
  const auto layer = LayerRegistry<float>::CreateLayer(param);
  layer->SetUp({}, tops);
  const auto* const pipeline = dynamic_cast<const PipelineDataLayer<float>*>(layer.get());
  const vector<string> classes = pipeline != nullptr ? pipeline->classes() : vector<string>();
  vector<PreviewTile> tiles;
  while (std::ssize(tiles) < FLAGS_count) {
    layer->Forward({}, tops);
    for (int n = 0; n < images.num() && std::ssize(tiles) < FLAGS_count; ++n) {
      PreviewTile tile{PixelsOf(images, n, param.transform_param())};
      if (param.type() == "AnnotatedData" && labels.num_axes() == 4) {
        AddObjects(labels, n, tile);
      } else if (core::IsMaskDataType(param.type())) {
        AddMask(labels, n, tile);
      } else {
        tile.caption = CaptionOf(labels, n, classes);
      }
      tiles.push_back(std::move(tile));
    }
  }
  return tiles;
}

cv::Mat DrawSheet(const vector<PreviewTile>& tiles) {
  constexpr int kLeastSide = 128, kMostSide = 512, kGap = 4, kCaptionHeight = 20, kBaseline = 15;
  constexpr double kFontScale = 0.45;
  cv::Size largest;
  for (const PreviewTile& tile : tiles) {
    largest = {std::max(largest.width, tile.pixels.cols),
               std::max(largest.height, tile.pixels.rows)};
  }
  // Small images are enlarged by a whole factor, so that each pixel shows.
  const int side = std::max(largest.width, largest.height);
  const double zoom = side > kMostSide ? double{kMostSide} / side
                                       : static_cast<double>(core::CeilDiv(kLeastSide, side));
  const auto zoomed = [&](cv::Size size) {
    return cv::Size(std::max(cvRound(size.width * zoom), 1),
                    std::max(cvRound(size.height * zoom), 1));
  };
  const cv::Size room(std::max(zoomed(largest).width, kLeastSide), zoomed(largest).height);
  const cv::Size cell = room + cv::Size(kGap, kCaptionHeight + kGap);
  const auto count = static_cast<int>(tiles.size());
  const int columns = std::min(count, cvCeil(std::sqrt(2.0 * count)));
  const auto rows = static_cast<int>(core::CeilDiv(count, columns));
  cv::Mat sheet(rows * cell.height + kGap, columns * cell.width + kGap, CV_8UC3,
                cv::Scalar::all(255));
  for (int i = 0; i < count; ++i) {
    const cv::Point corner(kGap + i % columns * cell.width, kGap + i / columns * cell.height);
    const cv::Mat place = sheet(cv::Rect(corner, zoomed(tiles[i].pixels.size())));
    cv::resize(tiles[i].pixels, place, place.size(), 0, 0,
               zoom < 1 ? cv::INTER_AREA : cv::INTER_NEAREST);
    for (const core::Box& box : tiles[i].boxes) {
      const auto [edge] =
          box.Scaled(static_cast<float>(place.cols), static_cast<float>(place.rows));
      cv::rectangle(place, cv::Point2f(edge[0], edge[1]), cv::Point2f(edge[2] - 1, edge[3] - 1),
                    cv::Scalar(0, 255, 0));
    }
    const cv::Mat caption =
        sheet(cv::Rect(corner.x, corner.y + room.height, room.width, kCaptionHeight));
    cv::putText(caption, tiles[i].caption, {0, kBaseline}, cv::FONT_HERSHEY_SIMPLEX, kFontScale,
                cv::Scalar::all(0), 1, cv::LINE_AA);
  }
  return sheet;
}

}  // namespace

void PreviewCommand() {
  constexpr int kMostSamples = 1024;
  if (FLAGS_count < 1 || FLAGS_count > kMostSamples) {
    throw Error("--count is ", FLAGS_count, "; give from 1 to ", kMostSamples);
  }
  const string format = std::filesystem::path(FLAGS_output).extension();
  core::CheckImageFormat(format);
  LayerParameter layer = FindDataLayer();
  UseFirstListedDevice();
  vector<PreviewTile> tiles;
  try {
    DropNormalisation(layer);
    ReadLazily(layer);
    tiles = DrawSamples(layer);
  } catch (const Error& error) {
    throw NetError(FLAGS_model, ": layer \"", layer.name(), "\" (", layer.type(),
                   "): ", error.what());
  }
  const string sheet = core::EncodeImage(DrawSheet(tiles), format);
  core::RequireReplaceable(FLAGS_output, "an image of that format", [&] {
    constexpr size_t kSignatureSize = 2;
    return core::ReadFile(FLAGS_output, kSignatureSize) == sheet.substr(0, kSignatureSize);
  });
  core::WriteFile(FLAGS_output, sheet);
  LOG(INFO) << "Wrote " << tiles.size() << " samples of layer " << layer.name() << " to "
            << FLAGS_output;
}

#else

void PreviewCommand() {
  throw Error("caffe preview needs a build with USE_OPENCV, and this one has it off");
}

#endif  // USE_OPENCV

}  // namespace caffe::cli
