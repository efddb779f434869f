// The ops behind the forks' losses.
#pragma once

#include <cmath>

#include "caffe/ops/loss/softmax.hpp"
#include "caffe/ops/refuse_gradient.hpp"

namespace caffe::core {

/// a, b, inner weights?, outer weights? -> outer * Cost(inner * (a - b)), for each element.
/// Grad: dy, and the four inputs -> da?, db?. The weights get no gradient.
struct HuberCost {
  static constexpr std::string_view kName = "HuberCost";
  enum In { kA, kB, kInner, kOuter };
  /// Where the parabola turns into a line of slope 1. With 0, the cost is the absolute value.
  double knee;

  template <typename T>
  CAFFE_HOST_DEVICE T Cost(T d) const {
    return std::abs(d) < T(knee) ? d * d / T(2 * knee) : std::abs(d) - T(knee / 2);
  }
  template <typename T>
  CAFFE_HOST_DEVICE T Slope(T d) const {
    return std::abs(d) < T(knee) ? d / T(knee) : T((d > 0) - (d < 0));
  }
  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<HuberCost>{*this},
              {tape.dy(), tape.in(kA), tape.in(kB), tape.in(kInner), tape.in(kOuter)}, {kA, kB});
  }
};

/// probabilities, labels -> -ln(max(the label's probability, FLT_MIN)) for each sample, or 0 if it
/// does not count. They pass no gradient back.
struct LabelCost {
  static constexpr std::string_view kName = "LabelCost";
  ClassAxes axes;
  LabelRule labels;

  void Differentiate(Tape& /*tape*/) const {}
};

/// x (items x width), labels, centres (classes x width) -> the mean over items of half the squared
/// distance to their centres. Grad: dloss, and the three inputs -> dx?, dcentres?.
///
/// What stands as a centre's gradient is the sum of its offsets from its items, over their number
/// plus 1 (Wen et al., "A discriminative feature learning approach for deep face recognition"). It
/// is multiplied by dloss / `loss_weight`, so it follows fp16's loss scale but not that weight.
struct CenterLoss {
  static constexpr std::string_view kName = "CenterLoss";
  enum In { kX, kLabels, kCentres };
  int64_t items, width, classes;
  double loss_weight;

  void Differentiate(Tape& tape) const {
    RefuseGradient(tape, kLabels, "labels");
    tape.Emit(Grad<CenterLoss>{*this},
              {tape.dy(), tape.in(kX), tape.in(kLabels), tape.in(kCentres)}, {kX, kCentres});
  }
};

}  // namespace caffe::core
