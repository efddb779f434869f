#pragma once

#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

/// Grad<SoftmaxLoss> with the scores in the place of the probabilities, which it computes again.
struct RecomputedSoftmaxLossGrad {
  static constexpr std::string_view kName = "SoftmaxLossGrad";
  enum In { kDLoss, kScores, kLabels, kDivisor };
  SoftmaxLoss forward;
};

}  // namespace caffe::core
