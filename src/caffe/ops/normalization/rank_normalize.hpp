#pragma once

#include <cmath>

#include "caffe/ops/op.hpp"

namespace caffe::core {

class Communicator;

/// BatchNorm with the statistics of all ranks' batches together, which may differ in size:
///
///   y = (x - mean) * inverse_deviation
///
/// Each direction sums over its own batch, adds up the RankSums of all ranks, and applies them.
struct RankNormalize {
  static constexpr std::string_view kName = "RankNormalize";
  enum In { kX, kMeanSum, kVarianceSum, kWeightSum };
  /// As those of Normalize, but kMoments is always there.
  enum Out { kY, kMoments, kNewMeanSum, kNewVarianceSum, kNewWeightSum };
  /// The operands of Grad<RankNormalize>, whose result is dx.
  enum GradIn { kDy, kGradX, kGradMoments };

  Communicator* ranks;
  double epsilon;
  double decay, batch_weight = 1;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<RankNormalize>{*this}, {tape.dy(), tape.in(kX), tape.out(kMoments)}, {kX});
  }
};

/// Two sums for each channel, and the number of their terms. Forward they are of x and x^2, and
/// backward of dy and dy * y. Doubles keep the variance from cancelling.
struct RankSums {
  double* values;
  int64_t channels;

  static constexpr int64_t CountFor(int64_t channels) { return 2 * channels + 1; }
  CAFFE_HOST_DEVICE double& sum(int which, int64_t c) const { return values[which * channels + c]; }
  CAFFE_HOST_DEVICE double& terms() const { return values[2 * channels]; }
  CAFFE_HOST_DEVICE double Mean(int which, int64_t c) const {
    return terms() > 0 ? sum(which, c) / terms() : 0;
  }
};

/// Turns the forward sums of one channel into its moments and new stored sums.
template <typename T>
struct RankMoments {
  RankNormalize op;
  RankSums sums;
  const T *mean_sum, *variance_sum, *weight_sum;
  T *moments, *new_mean_sum, *new_variance_sum, *new_weight_sum;

  template <typename Launch>
  static RankMoments Of(const RankNormalize& op, const RankSums& sums, const Launch& launch) {
    const auto in = [&](int index) { return launch.template in<T>(index); };
    const auto out = [&](int index) { return launch.template out<T>(index); };
    return {op,
            sums,
            in(RankNormalize::kMeanSum),
            in(RankNormalize::kVarianceSum),
            in(RankNormalize::kWeightSum),
            out(RankNormalize::kMoments),
            out(RankNormalize::kNewMeanSum),
            out(RankNormalize::kNewVarianceSum),
            out(RankNormalize::kNewWeightSum)};
  }

  CAFFE_HOST_DEVICE void operator()(int64_t c) const {
    const double mean = sums.Mean(0, c);
    const double excess = sums.Mean(1, c) - mean * mean;
    const double variance = excess < 0 ? 0 : excess;
    moments[c] = static_cast<T>(mean);
    moments[sums.channels + c] = static_cast<T>(1 / std::sqrt(variance + op.epsilon));
    if (new_mean_sum == nullptr) return;
    const double unbiased = sums.terms() > 1 ? sums.terms() / (sums.terms() - 1) : 1;
    new_mean_sum[c] = static_cast<T>(op.decay * mean_sum[c] + op.batch_weight * mean);
    new_variance_sum[c] =
        static_cast<T>(op.decay * variance_sum[c] + op.batch_weight * unbiased * variance);
    if (c == 0) *new_weight_sum = static_cast<T>(op.decay * *weight_sum + op.batch_weight);
  }
};

}  // namespace caffe::core
