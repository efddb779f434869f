#include "caffe/data/augment/transform.hpp"

#include <algorithm>
#include <cmath>

#include "caffe/blob.hpp"
#include "caffe/util/io.hpp"

namespace caffe::core {

bool SameButForUnitAxes(const Shape& a, const Shape& b) {
  std::vector<int64_t> left = a.dims();
  std::vector<int64_t> right = b.dims();
  std::erase(left, 1);
  std::erase(right, 1);
  return left == right;
}

Transform::Transform(const TransformationParameter& param, Phase phase, CropSampler sampler,
                     const std::optional<MaskRules>& masks)
    : param_(param), augmentation_(param, phase, std::move(sampler), masks) {
  if (param.force_color() && param.force_gray()) {
    throw Error("force_color and force_gray are both set; choose one");
  }
  if (param.has_mean_file() && param.mean_value_size() > 0) {
    throw Error("mean_file and mean_value are both set; choose one");
  }
  if (param.has_mean_file() && (param.has_random_resized_crop() || param.has_pad_value())) {
    throw Error("mean_file cannot be used with ",
                param.has_pad_value() ? "pad_value" : "random_resized_crop", "; use mean_value");
  }
  auto& [in_float, in_double] = constants_;
  in_double.assign(param.mean_value().begin(), param.mean_value().end());
  if (in_double.empty()) in_double = {0};
  if (param.has_mean_file()) in_double = ReadMeanFile();
  mean_size_ = in_double.size();
  for (const double deviation : param.std_value()) {
    if (!std::isfinite(deviation) || deviation <= 0) {
      throw Error("std_value is ", deviation, "; it must be positive");
    }
    in_double.push_back(param.scale() / deviation);
  }
  if (param.std_value().empty()) in_double.push_back(param.scale());
  in_float.assign(in_double.begin(), in_double.end());
}

std::vector<double> Transform::ReadMeanFile() {
  LOG_IF(INFO, Caffe::root_solver()) << "Loading mean file from: " << param_.mean_file();
  BlobProto proto;
  ReadProtoFromBinaryFileOrDie(param_.mean_file(), &proto);
  Blob<double> blob;
  try {
    blob.FromProto(proto);
    if (blob.count() == 0) throw Error("it holds no values");
    const auto finite = [](double value) { return std::isfinite(value); };
    if (!std::ranges::all_of(blob.host_data(), finite)) throw Error("it holds NaN or infinity");
  } catch (const Error& error) {
    throw FileError("mean_file ", param_.mean_file(), " is not a mean image: ", error.what());
  }
  mean_file_shape_ = Shape(blob.shape());
  const std::span<const double> values = blob.host_data();
  return {values.begin(), values.end()};
}

Channels Transform::channels() const {
  if (param_.force_color()) return Channels::kBgr;
  return param_.force_gray() ? Channels::kGray : Channels::kNative;
}

void Transform::RequireConstantsFit(const ImageShape& image) const {
  const auto require_per_channel = [&](const char* field, int count) {
    if (count <= 1 || count == image.channels) return;
    throw Error(field, " is given ", count, " times, but the image is ", image,
                "; give one value, or one for each channel",
                image.channels == 1 && count == 3 ? ", or set force_color for encoded images" : "");
  };
  require_per_channel("mean_value", param_.mean_value_size());
  require_per_channel("std_value", param_.std_value_size());
  if (param_.has_mean_file() &&
      !SameButForUnitAxes(mean_file_shape_, {image.channels, image.height, image.width})) {
    throw Error("mean_file ", param_.mean_file(), " is ", mean_file_shape_, ", but the image is ",
                image, "; a mean file needs the shape of the uncropped images");
  }
}

ImageShape Transform::GrownToMeanFile(const ImageShape& shape) const {
  ImageShape whole = shape;
  if (const int rank = mean_file_shape_.rank(); rank >= 2) {
    whole.height = std::max(shape.height, static_cast<int>(mean_file_shape_[rank - 2]));
    whole.width = std::max(shape.width, static_cast<int>(mean_file_shape_[rank - 1]));
  }
  return whole;
}

ImageShape Transform::MeanExtent(const Framing& framing) const {
  return ResizesRandomly(param_) ? GrownToMeanFile(framing.output) : framing.resized;
}

Strides Transform::MeanStrides(const ImageShape& image) const {
  if (param_.has_mean_file()) return Strides::Planar(image);
  return {.channel = param_.mean_value_size() > 1 ? 1 : 0};
}

Framing Transform::Choose(const ImageShape& image, const Draw& draw, int most_reduction,
                          const std::optional<Objects>& objects) const {
  Framing framing = augmentation_.Choose(image, draw, most_reduction, objects.value_or(Objects()));
  RequireConstantsFit(MeanExtent(framing));
  return framing;
}

Placement Transform::Place(const Framing& framing, const Strides& strides, DType dtype) const {
  const ImageShape extent = MeanExtent(framing);
  Placement placement{.strides = strides, .mean_strides = MeanStrides(extent), .dtype = dtype};
  int first_column = 0;
  if (framing.warp.mirror && !warps()) {
    first_column = framing.output.width - 1;
    placement.strides.column *= -1;
    placement.mean_strides.column *= -1;
  }
  placement.origin = strides.At(0, 0, first_column) * static_cast<int64_t>(SizeOf(dtype));
  // Images of random sizes do not line up with a mean file, so each takes its middle.
  const bool central = ResizesRandomly(param_);
  const int top = central ? (extent.height - framing.output.height) / 2 : framing.corner.y;
  const int left = central ? (extent.width - framing.output.width) / 2 : framing.corner.x;
  placement.mean_origin = MeanStrides(extent).At(0, top, left + first_column);
  return placement;
}

std::vector<double> Transform::CentralMean(const ImageShape& shape) const {
  const ImageShape whole = GrownToMeanFile(shape);
  RequireConstantsFit(whole);
  const Strides strides = MeanStrides(whole);
  const double* const corner = &mean<double>()[strides.At(0, (whole.height - shape.height) / 2,
                                                          (whole.width - shape.width) / 2)];
  std::vector<double> result;
  for (int c = 0; c < shape.channels; ++c) {
    for (int y = 0; y < shape.height; ++y) {
      for (int x = 0; x < shape.width; ++x) result.push_back(corner[strides.At(c, y, x)]);
    }
  }
  return result;
}

}  // namespace caffe::core
