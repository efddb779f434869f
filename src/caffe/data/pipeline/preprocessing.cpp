#include "caffe/data/pipeline/preprocessing.hpp"

#include "caffe/format/file/model_folder.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/util/io.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe::core {

static LayerParameter PreprocessingOf(const LayerParameter& layer) {
  LayerParameter settings;
  *settings.mutable_transform_param() = layer.transform_param();
  if (const ImageDataParameter& images = layer.image_data_param(); images.new_height() > 0) {
    settings.mutable_image_data_param()->set_new_height(images.new_height());
    settings.mutable_image_data_param()->set_new_width(images.new_width());
  }
  if (layer.input_param().rgb()) settings.mutable_input_param()->set_rgb(true);
  return settings;
}

static bool GivesTestImages(const LayerParameter& layer) {
  const auto allows = [](const NetStateRule& rule) {
    return !rule.has_phase() || rule.phase() == TEST;
  };
  const auto forbids = [](const NetStateRule& rule) {
    return rule.has_phase() && rule.phase() == TEST;
  };
  return (layer.type() == "Data" || layer.type() == "ImageData") &&
         (layer.include().empty() || std::ranges::any_of(layer.include(), allows)) &&
         std::ranges::none_of(layer.exclude(), forbids);
}

std::optional<LayerParameter> FindPreprocessing(const NetParameter& deploy,
                                                const std::filesystem::path& file) {
  for (const LayerParameter& layer : deploy.layer()) {
    if (layer.type() == "Input" && layer.has_transform_param()) return PreprocessingOf(layer);
  }
  const std::string path = file.parent_path() / kTrainValFile;
  std::error_code missing;
  if (file.filename() != kDeployFile || !std::filesystem::exists(path, missing))
    return std::nullopt;
  NetParameter train_val;
  ReadNetParamsFromTextFileOrDie(path, &train_val);
  const auto data = std::ranges::find_if(train_val.layer(), GivesTestImages);
  if (data != train_val.layer().end()) return PreprocessingOf(*data);
  throw FileError(path, " has no Data or ImageData layer for TEST; give --transform");
}

LayerParameter ForAnyPicture(LayerParameter settings, const ImageShape& input) {
  constexpr double kMargin = 256.0 / 224;
  settings.mutable_image_data_param()->set_is_color(input.channels == 3);
  TransformationParameter& p = *settings.mutable_transform_param();
  p.clear_mirror();
  p.clear_vertical_flip();
  p.clear_max_rotation();
  p.clear_scale_factors();
  p.clear_random_resized_crop();
  p.clear_color_jitter();
  p.clear_random_erasing();
  p.clear_force_color();
  p.clear_force_gray();
  if (p.resize_shorter() > 0 && p.crop_size() == 0)
    p.set_crop_size(std::min(input.height, input.width));
  if (p.resize_shorter() > 0 || p.resize_height() > 0 || p.has_resize_param() ||
      settings.image_data_param().new_height() > 0) {
    return settings;
  }
  if (!p.has_mean_file() && p.crop_size() > 0 && p.pad() == 0) {
    p.set_resize_shorter(std::lrint(p.crop_size() * kMargin));
    return settings;
  }
  Shape size{input.height, input.width};
  if (p.has_mean_file()) {
    BlobProto mean;
    ReadProtoFromBinaryFileOrDie(p.mean_file(), &mean);
    size = size.Join(StoredShape(mean));
  }
  p.set_resize_height(size[size.rank() - 2]);
  p.set_resize_width(size[size.rank() - 1]);
  return settings;
}

}  // namespace caffe::core
