#pragma once

#include <array>

#include "caffe/backend/cuda/convolution/depthwise.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core::cuda::int8 {

/// How a GPU holds an int8 convolution's weights. Depthwise ones are taps x channels. Others are
/// groups x `rows` x taps x `depth`. Then come the numbers that each output's sum starts from, to
/// take the zero point off the taps that lie inside the image: for each count of those that the
/// padding cuts off at the top, the bottom, the left and the right.
struct Filters {
  Filters(const ConvGeometry& given, const Shape& weights, int zero_point);

  /// A depthwise convolution with this geometry, of tensors with these shapes.
  ConvolutionProblem AsDepthwise(const Shape& x, const Shape& y) const;
  bool folds() const { return patch != std::array<int64_t, 2>{1, 1}; }
  int64_t taps() const { return kernel[0] * kernel[1]; }
  /// How many outputs a tile's threads share out at a time. Narrow spans waste less at the end.
  int64_t span() const { return RoundUp(outputs, 32) * 8 <= RoundUp(outputs, 64) * 7 ? 32 : 64; }
  int64_t code_bytes() const { return RoundUp(geometry.groups * rows * taps() * depth, 16); }
  /// How many counts of taps that are cut off there can be at either end of an axis.
  int64_t cuts(int axis) const;
  int64_t borders() const { return cuts(0) * cuts(0) * cuts(1) * cuts(1); }
  int64_t bytes() const { return code_bytes() + 4 * borders() * geometry.groups * rows; }

  /// Always with two axes.
  ConvGeometry geometry;
  /// Of a group.
  int64_t inputs, outputs;
  int zero_point;
  bool depthwise = false;
  /// With few channels, a patch of pixels counts as one, and `kernel` is in such pixels.
  std::array<int64_t, 2> patch = {1, 1}, kernel{};
  int64_t depth = 1, rows = 1;
};

}  // namespace caffe::core::cuda::int8
