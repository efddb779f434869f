#pragma once

#include <array>

#include "caffe/backend/cuda/convolution/depthwise.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core::cuda::int8 {

/// How a GPU holds an int8 convolution's weights. Depthwise ones are taps x channels. Others are
/// groups x `rows` x taps x `depth`, and then come sums of their codes for each row: over all taps,
/// and for each one.
struct Filters {
  Filters(const ConvGeometry& given, const Shape& weights);

  /// A depthwise convolution with this geometry, of tensors with these shapes.
  ConvolutionProblem AsDepthwise(const Shape& x, const Shape& y) const;
  bool folds() const { return patch != std::array<int64_t, 2>{1, 1}; }
  int64_t taps() const { return kernel[0] * kernel[1]; }
  /// How many outputs a tile's threads share out at a time. Narrow spans waste less at the end.
  int64_t span() const { return RoundUp(outputs, 32) * 8 <= RoundUp(outputs, 64) * 7 ? 32 : 64; }
  int64_t code_bytes() const { return RoundUp(geometry.groups * rows * taps() * depth, 16); }
  int64_t bytes() const { return code_bytes() + 4 * (taps() + 1) * geometry.groups * rows; }

  /// Always with two axes.
  ConvGeometry geometry;
  /// Of a group.
  int64_t inputs, outputs;
  bool depthwise = false;
  /// With few channels, a patch of pixels counts as one, and `kernel` is in such pixels.
  std::array<int64_t, 2> patch = {1, 1}, kernel{};
  int64_t depth = 1, rows = 1;
};

}  // namespace caffe::core::cuda::int8
