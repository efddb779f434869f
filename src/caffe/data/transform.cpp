#include "caffe/data/transform.hpp"

#include <algorithm>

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

Transform::Transform(const TransformationParameter& param, Phase phase)
    : param_(param), phase_(phase) {
  if (param.force_color() && param.force_gray()) {
    throw Error("force_color and force_gray are both set; choose one");
  }
  if (param.has_mean_file() && param.mean_value_size() > 0) {
    throw Error("mean_file and mean_value are both set; choose one");
  }
  auto& [in_float, in_double] = means_;
  in_double.assign(param.mean_value().begin(), param.mean_value().end());
  if (in_double.empty()) in_double = {0};
  if (param.has_mean_file()) ReadMeanFile();
  in_float.assign(in_double.begin(), in_double.end());
}

void Transform::ReadMeanFile() {
  LOG_IF(INFO, Caffe::root_solver()) << "Loading mean file from: " << param_.mean_file();
  BlobProto proto;
  ReadProtoFromBinaryFileOrDie(param_.mean_file(), &proto);
  Blob<double> blob;
  try {
    blob.FromProto(proto);
    if (blob.count() == 0) throw Error("it holds no values");
  } catch (const Error& error) {
    throw FileError("mean_file ", param_.mean_file(), " is not a mean image: ", error.what());
  }
  mean_file_shape_ = Shape(blob.shape());
  const std::span<const double> values = blob.host_data();
  std::get<std::vector<double>>(means_).assign(values.begin(), values.end());
}

Channels Transform::channels() const {
  if (param_.force_color()) return Channels::kBgr;
  return param_.force_gray() ? Channels::kGray : Channels::kNative;
}

void Transform::RequireMeanFits(const ImageShape& image) const {
  if (param_.mean_value_size() > 1 && param_.mean_value_size() != image.channels) {
    throw Error("mean_value is given ", param_.mean_value_size(), " times, but the image is ",
                image, "; give one value, or one for each channel");
  }
  if (param_.has_mean_file() &&
      !SameButForUnitAxes(mean_file_shape_, {image.channels, image.height, image.width})) {
    throw Error("mean_file ", param_.mean_file(), " is ", mean_file_shape_, ", but the image is ",
                image, "; a mean file needs the shape of the uncropped images");
  }
}

Strides Transform::MeanStrides(const ImageShape& image) const {
  if (param_.has_mean_file()) return Strides::Planar(image);
  return {.channel = param_.mean_value_size() > 1 ? 1 : 0};
}

ImageShape Transform::OutputShape(const ImageShape& image) const {
  RequireMeanFits(image);
  if (param_.crop_size() == 0) return image;
  if (param_.crop_size() > static_cast<uint32_t>(std::min(image.height, image.width))) {
    throw Error("crop_size is ", param_.crop_size(), ", but the image is only ", image.height,
                " high and ", image.width, " wide");
  }
  const auto size = static_cast<int>(param_.crop_size());
  return {image.channels, size, size};
}

Crop Transform::ChooseCrop(const ImageShape& image, const RandomBits& random) const {
  Crop crop{.shape = image, .mirror = param_.mirror() && (random.word[2] & 1) != 0};
  if (param_.crop_size() == 0) return crop;
  const auto size = static_cast<int>(param_.crop_size());
  const auto start = [&](int length, uint32_t word) {
    const int slack = length - size;
    return phase_ == TRAIN ? static_cast<int>(RandomBelow(word, slack + 1)) : slack / 2;
  };
  crop.shape.height = crop.shape.width = size;
  crop.top = start(image.height, random.word[0]);
  crop.left = start(image.width, random.word[1]);
  return crop;
}

Placement Transform::Place(const Sample& sample, const Crop& crop) const {
  const int first_column = crop.left + (crop.mirror ? crop.shape.width - 1 : 0);
  const auto directed = [&](Strides strides) {
    if (crop.mirror) strides.column = -strides.column;
    return strides;
  };
  const Strides mean_strides = MeanStrides(sample.shape);
  const auto element = static_cast<int64_t>(SizeOf(sample.dtype));
  return {.origin = sample.strides.At(0, crop.top, first_column) * element,
          .mean_origin = mean_strides.At(0, crop.top, first_column),
          .strides = directed(sample.strides),
          .mean_strides = directed(mean_strides),
          .label = sample.label,
          .dtype = sample.dtype};
}

std::vector<double> Transform::CentralMean(const ImageShape& shape) const {
  ImageShape whole = shape;
  if (const int rank = mean_file_shape_.rank(); rank >= 2) {
    whole.height = std::max(shape.height, static_cast<int>(mean_file_shape_[rank - 2]));
    whole.width = std::max(shape.width, static_cast<int>(mean_file_shape_[rank - 1]));
  }
  RequireMeanFits(whole);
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
