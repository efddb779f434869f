#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// Normalises each pixel along the channels, which are axis 1:
///
///   y = gamma * (x - mean) / sqrt(epsilon + the mean of (x - mean)^2) + beta
///
/// Either of gamma and beta may be absent. Grad<LayerNorm> takes the statistics again: it reads
/// x and gamma, and dy in the place of beta, and gives the gradients of all three.
struct LayerNorm {
  static constexpr std::string_view kName = "LayerNorm";
  enum In { kX, kGamma, kBeta, kDy = kBeta, kGradAddend };
  /// Only fusion on a GPU gives the gradient an addend to dx, and this output: dx's sum by channel.
  static constexpr int kGradSums = kBeta + 1;
  double epsilon;
  /// If not, the mean counts as 0, which is RMSNorm.
  bool centred = true;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<LayerNorm>{*this}, {tape.in(kX), tape.in(kGamma), tape.dy()},
              {kX, kGamma, kBeta});
  }
};

}  // namespace caffe::core
