// Losses other than the softmax one. Each gives a scalar, and its Grad takes that scalar's
// gradient, `dloss`, as the first operand.
#pragma once

#include <cmath>

#include "caffe/ops/loss/softmax.hpp"
#include "caffe/ops/refuse_gradient.hpp"

namespace caffe::core {

/// Probabilities are raised to this before they are divided by, or their logarithm is taken.
inline constexpr float kLeastProbability = 1e-20F;

/// scores (samples x classes), labels -> the mean over samples of the sum over classes of
/// max(0, 1 - s * score), where s is 1 for the label's class and -1 for the others.
/// Grad: dloss, scores, labels -> dscores.
struct HingeLoss {
  static constexpr std::string_view kName = "HingeLoss";
  int64_t samples, classes;
  /// Squares each term.
  bool squared;

  void Differentiate(Tape& tape) const {
    RefuseGradient(tape, 1, "labels");
    tape.Emit(Grad<HingeLoss>{*this}, {tape.dy(), tape.in(0), tape.in(1)}, {0});
  }
};

/// probabilities (samples x classes), labels -> the mean of -ln(the label's probability).
/// Grad: dloss, probabilities, labels -> dprobabilities.
struct LogLoss {
  static constexpr std::string_view kName = "LogLoss";
  int64_t samples, classes;

  void Differentiate(Tape& tape) const {
    RefuseGradient(tape, 1, "labels");
    tape.Emit(Grad<LogLoss>{*this}, {tape.dy(), tape.in(0), tape.in(1)}, {0});
  }
};

/// logits, targets -> loss, divisor. A target whose whole part is `labels.ignored` does not count.
/// Grad: dloss, logits, targets, divisor -> dlogits.
struct SigmoidLoss {
  static constexpr std::string_view kName = "SigmoidLoss";
  enum Out { kLoss, kDivisor };
  LabelRule labels;
  LossDivisor divisor;

  template <typename T>
  CAFFE_HOST_DEVICE bool Counts(T target) const {
    return !labels.has_ignored || std::trunc(static_cast<double>(target)) != labels.ignored;
  }
  void Differentiate(Tape& tape) const {
    RefuseGradient(tape, 1, "targets");
    if (tape.dy() == kAbsent) return;
    tape.Emit(Grad<SigmoidLoss>{*this}, {tape.dy(), tape.in(0), tape.in(1), tape.out(kDivisor)},
              {0});
  }
};

/// scores, probabilities, labels, gains (classes x classes) -> loss, divisor. A sample's loss is
/// -sum over k of gains[label, k] * ln(probabilities[k]). The probabilities must be the softmax of
/// the scores, which are there only to receive the gradient.
/// Grad: dloss, probabilities, labels, gains, divisor -> dscores.
struct InfogainLoss {
  static constexpr std::string_view kName = "InfogainLoss";
  enum In { kScores, kProbabilities, kLabels, kGains };
  enum Out { kLoss, kDivisor };
  ClassAxes axes;
  LabelRule labels;
  LossDivisor divisor;

  void Differentiate(Tape& tape) const {
    RefuseGradient(tape, kLabels, "labels");
    RefuseGradient(tape, kGains, "gains");
    if (tape.dy() == kAbsent) return;
    tape.Emit(
        Grad<InfogainLoss>{*this},
        {tape.dy(), tape.in(kProbabilities), tape.in(kLabels), tape.in(kGains), tape.out(kDivisor)},
        {kScores});
  }
};

/// a, b (each pairs x width), similar (pairs) -> loss, the squared distance of each pair.
/// Grad: dloss, a, b, similar, squared distances -> da?, db?.
struct ContrastiveLoss {
  static constexpr std::string_view kName = "ContrastiveLoss";
  enum In { kA, kB, kSimilar };
  enum Out { kLoss, kSquaredDistances };
  int64_t pairs, width;
  float margin;
  /// Applies the margin to the squared distance, and does not square the shortfall.
  bool legacy;

  /// Twice a pair's loss. It is similar if the whole part of its flag is not 0.
  template <typename T>
  CAFFE_HOST_DEVICE T Cost(T squared, T flag) const {
    if (std::abs(flag) >= 1) return squared;
    const T shortfall = margin - (legacy ? squared : std::sqrt(squared));
    return shortfall < 0 ? T(0) : legacy ? shortfall : shortfall * shortfall;
  }
  /// The derivative of Cost by the squared distance, kept finite for a pair that coincides.
  template <typename T>
  CAFFE_HOST_DEVICE T Slope(T squared, T flag) const {
    if (std::abs(flag) >= 1) return 1;
    if (legacy) return squared < margin ? -1 : 0;
    const T distance = std::sqrt(squared);
    return distance < margin ? (distance - margin) / (distance + T(1e-4)) : T(0);
  }
  void Differentiate(Tape& tape) const {
    if (tape.dy() == kAbsent) return;
    tape.Emit(Grad<ContrastiveLoss>{*this},
              {tape.dy(), tape.in(kA), tape.in(kB), tape.in(kSimilar), tape.out(kSquaredDistances)},
              {kA, kB});
  }
};

}  // namespace caffe::core
