// Ops over class scores.
#pragma once

#include "caffe/error.hpp"
#include "caffe/ops/op.hpp"

namespace caffe::core {

/// Scores are outer x classes x inner, and labels outer x inner.
struct ClassAxes {
  int64_t outer, classes, inner;

  static ClassAxes Around(const Shape& scores, int axis) {
    return {scores.count(0, axis), scores[axis], scores.count(axis + 1)};
  }
  Shape shape() const { return inner == 1 ? Shape{outer, classes} : Shape{outer, classes, inner}; }
  CAFFE_HOST_DEVICE int64_t samples() const { return outer * inner; }
  /// Where the score of class 0 is for a sample. Those of further classes are `inner` apart.
  CAFFE_HOST_DEVICE int64_t First(int64_t sample) const {
    return sample / inner * classes * inner + sample % inner;
  }
};

/// Where a kernel reports a label that is out of range. The host looks at it later, so no step
/// waits for it.
struct LabelFault {
  double label;
  int classes;  ///< 0 until there is a fault.
};

struct LabelRule {
  bool has_ignored = false;
  int ignored = 0;

  /// The class that `label` names after truncation, or -1 if its sample does not count: it is
  /// ignored, or it is out of range, which is reported to `fault`.
  template <typename T>
  CAFFE_HOST_DEVICE int Class(T label, int64_t classes, LabelFault* fault) const {
    const bool fits_int = label > T(-2e9) && label < T(2e9);
    const int whole = fits_int ? static_cast<int>(label) : -1;
    if (fits_int && has_ignored && whole == ignored) return -1;
    if (whole >= 0 && whole < classes) return whole;
    *fault = {static_cast<double>(label), classes > 0 ? static_cast<int>(classes) : -1};
    return -1;
  }
};

/// What a summed loss is divided by.
struct LossDivisor {
  bool by_counted;  ///< The number of labels that count,
  double fixed;     ///< or else this. Never less than 1.

  template <typename T>
  CAFFE_HOST_DEVICE T operator()(T counted) const {
    const T divisor = by_counted ? counted : T(fixed);
    return divisor > 1 ? divisor : T(1);
  }
};

/// x -> y. Grad<Softmax>: dy, y -> dx.
struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  ClassAxes axes;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<Softmax>{*this}, {tape.dy(), tape.out()}, {0});
  }
};

/// scores, labels -> loss, probabilities, divisor. A sample's loss is the sum over classes of
/// -Target * ln(max(p, FLT_MIN)).
/// Grad<SoftmaxLoss>: dloss, probabilities, labels, divisor -> dscores.
struct SoftmaxLoss {
  static constexpr std::string_view kName = "SoftmaxLoss";
  enum In { kScores, kLabels };
  enum Out { kLoss, kProbabilities, kDivisor };
  ClassAxes axes;
  LabelRule labels;
  LossDivisor divisor;
  float smoothing = 0;

  /// The probability that a class should have.
  template <typename T>
  CAFFE_HOST_DEVICE T Target(bool is_label) const {
    return (is_label ? 1 - T(smoothing) : T(0)) + T(smoothing) / T(axes.classes);
  }

  void Differentiate(Tape& tape) const {
    if (tape.Wants(kLabels)) {
      throw Error("labels have no gradient; set propagate_down: false for them");
    }
    if (tape.dy() == kAbsent) return;
    tape.Emit(Grad<SoftmaxLoss>{*this},
              {tape.dy(), tape.out(kProbabilities), tape.in(kLabels), tape.out(kDivisor)},
              {kScores});
  }
};

/// scores, labels -> the share of counted samples that are right, the same for each class?.
/// A sample is right if fewer than `top_k` other classes score at least as much as its own, and
/// its own score is not NaN. A share of no samples is 0.
struct Accuracy {
  static constexpr std::string_view kName = "Accuracy";
  enum In { kScores, kLabels };
  enum Out { kOverall, kPerClass };
  ClassAxes axes;
  LabelRule labels;
  int top_k;
};

}  // namespace caffe::core
