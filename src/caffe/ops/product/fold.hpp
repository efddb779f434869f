#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// The weights and bias with which a product alone gives what it gave with a Normalize after it,
/// by stored statistics or by none. The weights' first axis is the product's outputs. Every input
/// but the weights may be absent; the sums are as Normalize's.
struct FoldNormalize {
  static constexpr std::string_view kName = "FoldNormalize";
  enum In { kWeights, kBias, kGamma, kBeta, kMeanSum, kVarianceSum, kWeightSum };
  enum Out { kFoldedWeights, kFoldedBias };
  double epsilon;
};

}  // namespace caffe::core
