#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "caffe/data/augment/objects.hpp"
#include "caffe/data/augment/transform_math.hpp"
#include "caffe/format/image/image.hpp"

namespace caffe::core {

/// Writes "3x28x28".
std::ostream& operator<<(std::ostream& out, const ImageShape& shape);

/// A view of one decoded image. The image is planar or interleaved.
struct Sample {
  ImageShape shape;
  Strides strides;
  /// kU8, kF32 or kF64.
  DType dtype = DType::kU8;
  const void* values = nullptr;
  /// Null if the values lie in what the sample was made from.
  std::shared_ptr<const void> owner;

  /// From the first value to the end of the last.
  size_t bytes() const;
  /// A rectangle within the image. This does not read the values, so they may be on a GPU.
  Sample Region(const Rect& region) const;
};

/// What a record holds, not yet decoded.
struct Payload {
  /// An image file; if it is empty, the image is in `pixels`.
  std::string_view file;
  Sample pixels;
  int label = 0;
  /// If there are any, they replace `label`.
  std::vector<float> labels;
  /// If set, they replace both.
  std::optional<Objects> objects;
  /// A byte for each pixel of the image, if it has a mask. It stays on the host.
  Sample mask;
  /// Null if `file` lies in what the payload was made from.
  std::shared_ptr<const void> owner;
};

// These throw Error if the image is empty, damaged or not of its declared size; the caller adds
// the place. `channels` applies to encoded images.

Sample ViewPlanes(const ImageShape& shape, DType dtype, const void* values);
Sample ViewMatrix(const cv::Mat& image);
/// For callers that do not know cv::Mat's size, and so cannot look into the vector.
size_t CountMatrices(const std::vector<cv::Mat>& images);
Sample ViewMatrix(const std::vector<cv::Mat>& images, size_t index);
Sample DecodeSample(std::string_view file, Channels channels, DecodeNotes* notes);
Sample ViewDatum(const Datum& datum, Channels channels);
Sample Decode(const Payload& payload, Channels channels, DecodeNotes* notes = nullptr);
/// Leaves raw pixels, or an image file, where they are in the serialised Datum.
Payload ParseDatum(std::string_view record);

/// Copies the values to `to` without the gaps between rows, and returns the view of them there.
Sample CopyDensely(const Sample& sample, std::byte* to);
/// Of an interleaved image, as ImageData's new_height and new_width resize. A `factor` other than
/// 0 scales both axes instead.
Sample ResizedBilinearly(const Sample& sample, int height, int width, double factor = 0);
/// A copy of `region` of the image that has one pixel, their mean, for each square of `factor` by
/// `factor` pixels.
Sample ReducedCopy(const Sample& sample, int factor, const Rect& region);

}  // namespace caffe::core
