#pragma once

#include <iosfwd>
#include <memory>
#include <string_view>

#include "caffe/data/transform_math.hpp"
#include "caffe/io/image.hpp"

namespace caffe::core {

/// Writes "3x28x28".
std::ostream& operator<<(std::ostream& out, const ImageShape& shape);

/// A view of one decoded image and its label. The image is planar or interleaved.
struct Sample {
  ImageShape shape;
  Strides strides;
  /// kU8, kF32 or kF64.
  DType dtype = DType::kU8;
  const void* values = nullptr;
  int label = 0;
  /// Null if the values lie in what the sample was made from.
  std::shared_ptr<const void> owner;

  /// From the first value to the end of the last.
  size_t bytes() const;
};

// These throw Error if the image is empty, damaged or not of its declared size; the caller adds
// the place. `channels` applies to encoded images.

Sample ViewPlanes(const ImageShape& shape, DType dtype, const void* values);
Sample ViewMatrix(const cv::Mat& image);
Sample ViewDatum(const Datum& datum, Channels channels);
/// Leaves raw pixels where they are in the serialised Datum.
Sample ParseDatum(std::string_view record, Channels channels);

}  // namespace caffe::core
