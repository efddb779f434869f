#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

class Communicator;

/// BatchNorm, a per-channel Scale, a residual Eltwise and a ReLU, any of which may be missing:
///
///   y = relu(gamma * (x - mean) * inverse_deviation + beta + shortcut)
///
/// where inverse_deviation = 1 / sqrt(variance + epsilon), and channels are axis 1.
struct Normalize {
  static constexpr std::string_view kName = "Normalize";

  enum class Statistics {
    kNone,    ///< The mean is 0 and the inverse deviation 1. The three stored inputs are absent.
    kBatch,   ///< Those of x; the variance is the biased one.
    kStored,  ///< kMeanSum and kVarianceSum, divided by kWeightSum, if any; both 0 if that is 0.
  };

  /// kSums is optional, with kBatch: Convolution::kSums of x, which saves a pass over it.
  enum In { kX, kGamma, kBeta, kShortcut, kMeanSum, kVarianceSum, kWeightSum, kSums, kInputs };
  enum Out {
    kY,
    /// Optional, 2 x channels: the mean, then the inverse deviation.
    kMoments,
    /// Optional: where y > 0, for the backward pass. Declared as a byte for each element; a back
    /// end may pack it, or shrink it to nothing if it computes the signs again.
    kMask,
    /// With kBatch, one for each stored sum or none: that sum times `decay`, plus `batch_weight`
    /// times this batch's mean, its unbiased variance, and 1. Each may share its input's memory.
    kNewMeanSum,
    kNewVarianceSum,
    kNewWeightSum,
    /// With kBatch and no shortcut, for a reader that wants y near 0. If this is present, it gets
    /// each channel's relu(beta), and that is subtracted from y. The gradient is as without it.
    kCentre,
    kOutputs
  };

  /// The operands of Grad<Normalize>. The incoming gradient is kDy plus the optional kDy2.
  /// kGradMask is present if and only if `relu`. kGradSums is optional, without kDy2 and
  /// kDShortcut: ConvolutionDataGrad::kSums of the masked gradient, with x as its partner. The
  /// optional kGradAddend is added to dx.
  enum GradIn {
    kDy,
    kDy2,
    kGradX,
    kGradGamma,
    kGradBeta,
    kGradMoments,
    kGradMask,
    kGradSums,
    kGradAddend
  };
  /// Any of these may be absent.
  enum GradOut { kDx, kDGamma, kDBeta, kDShortcut };

  Statistics statistics = Statistics::kNone;
  double epsilon = 0;
  double decay = 0;
  bool relu = false;
  /// 1 - decay makes the stored sums moving averages.
  double batch_weight = 1;
  /// If not null, kBatch means the batches of all these ranks. No kernel does that, so a pass
  /// writes such an op as regions around a RankMoments.
  Communicator* ranks = nullptr;

  /// The results for an input of this shape, without the three new sums.
  static std::vector<Result> Results(const Shape& x) {
    return {{x}, {{2, x.channels()}, DType::kNone, true}, {x, DType::kU8, true}};
  }

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<Normalize>{*this},
              {tape.dy(), kAbsent, tape.in(kX), tape.in(kGamma), tape.in(kBeta), tape.out(kMoments),
               relu ? tape.out(kMask) : kAbsent},
              {kX, kGamma, kBeta, kShortcut});
  }
};

/// Local response normalisation across channels, which are axis 1:
///
///   y = x * (k + alpha / size * (the sum of x^2 over the `size` channels around x)) ^ -beta
///
/// x -> y. Grad<Lrn>: dy, x -> dx.
struct Lrn {
  static constexpr std::string_view kName = "LRN";
  int size;  ///< Odd.
  float alpha, beta, k;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<Lrn>{*this}, {tape.dy(), tape.in(0)}, {0});
  }
};

}  // namespace caffe::core
