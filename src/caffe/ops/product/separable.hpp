#pragma once

#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {

/// A depthwise Convolution, then one that is a product, with the image between them never stored.
/// Its first operands are those of the second. Only the tuned CPU back end has it.
struct SeparableConvolution {
  static constexpr std::string_view kName = "SeparableConvolution";
  enum In { kDepthwiseWeights = Convolution::kAddend + 1, kDepthwiseBias };
  Convolution depthwise, pointwise;
};

}  // namespace caffe::core
