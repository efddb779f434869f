#pragma once

#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/pooling/pooling.hpp"

namespace caffe::core {

/// A Normalize with the batch's statistics and no shortcut, then a MaxPool. Each channel's map is
/// monotonic, so the winners are found in x, and only they are mapped and summed over.
///
/// The operands are Normalize's, with y pooled. In the place of the mask stands the argmax, in a
/// private form. Only the CUDA back end has this op, for what `Fits`.
struct PooledNormalize {
  static constexpr std::string_view kName = "PooledNormalize";
  static constexpr int kWidestWindow = 3;
  /// x at the argmax: one more output, and one more input of the gradient.
  static constexpr int kWinners = Normalize::kOutputs;
  static constexpr int kGradWinners = Normalize::kGradAddend + 1;

  Normalize normalize;
  PoolGeometry geometry;

  /// No pixel lies in more than two windows along an axis.
  static bool Fits(const Shape& x, const PoolGeometry& geometry) {
    const auto small = [](PoolAxis axis) {
      return axis.kernel <= kWidestWindow && axis.kernel <= 2 * axis.stride;
    };
    return x.rank() == 4 && x.count() > 0 && x.channels() % 8 == 0 && small(geometry.rows) &&
           small(geometry.columns);
  }

  void Differentiate(Tape& tape) const {
    using N = Normalize;
    tape.Emit(Grad<PooledNormalize>{*this},
              {tape.dy(), kAbsent, tape.in(N::kX), tape.in(N::kGamma), kAbsent,
               tape.out(N::kMoments), tape.out(N::kMask), kAbsent, kAbsent, tape.out(kWinners)},
              {N::kX, N::kGamma, N::kBeta});
  }
};

}  // namespace caffe::core
