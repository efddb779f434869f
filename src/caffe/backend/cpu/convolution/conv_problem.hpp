// Convolution's three ops as one problem, and the algorithms that solve it.
#pragma once

#include <optional>

#include "caffe/backend/cpu/loops/threads.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core::cpu {

enum class Direction { kForward, kData, kWeights };

/// A convolution from x to y. The backward directions read or write gradients of the same shapes.
struct ConvProblem {
  Direction direction;
  ConvGeometry geometry;
  TensorDesc x, weights, y;
  /// The forward direction's epilogue. The addend has the format of y.
  bool bias = false, addend = false, relu = false;
  /// The type in which the two factors may be multiplied. The result is fp32.
  DType factors = DType::kF32;

  double products() const {
    return static_cast<double>(y.shape.count()) * static_cast<double>(weights.shape.count(1));
  }
  int threads() const { return ThreadsForProducts(products()); }
};

struct ConvAlgorithm {
  /// Declines, or sets the problem's three formats to those that it needs.
  bool (*choose)(ConvProblem&);
  Kernel (*make)(const ConvProblem&);
};

/// oneDNN's kernels for factors in bf16, where those are allowed and have enough channels to gain.
extern const ConvAlgorithm kBf16Convolution;
/// For 3x3 and 5x5 kernels of stride 1, where it should be the fastest.
extern const ConvAlgorithm kWinogradConvolution;
/// For two spatial axes and one group, but not for the data's gradient.
extern const ConvAlgorithm kDirectConvolution;
/// For two spatial axes and a group for each channel, forward.
extern const ConvAlgorithm kDepthwiseConvolution;
/// The same for the weights' gradient, where its sums are too long for fp32.
extern const ConvAlgorithm kLongDepthwiseConvolution;
/// oneDNN's kernels in fp32.
extern const ConvAlgorithm kLibraryConvolution;

}  // namespace caffe::core::cpu
