// The arithmetic of a solver's update, for one element, on either device.
#pragma once

#include <cmath>
#include <cstdint>

#include "caffe/base/host_device.hpp"

namespace caffe::core {

enum class UpdateRule : uint8_t {
  kSgd,
  kNesterov,
  kAdaGrad,
  kRmsProp,
  kAdaDelta,
  kAdam,
  kAdamW,
  kLars,      ///< SGD, at a rate that has been multiplied by TrustRatio.
  kGradient,  ///< The gradient itself, weight decay included.
};

CAFFE_HOST_DEVICE constexpr bool IsAdam(UpdateRule rule) {
  return rule == UpdateRule::kAdam || rule == UpdateRule::kAdamW;
}

/// How many numbers a rule remembers for each weight.
CAFFE_HOST_DEVICE constexpr int HistoryCount(UpdateRule rule) {
  if (rule == UpdateRule::kGradient) return 0;
  return rule == UpdateRule::kAdaDelta || IsAdam(rule) ? 2 : 1;
}

/// Selects TrustRatio's formula. Those of the forks apply to every parameter, and replace its
/// lr_mult.
enum class Trust : uint8_t { kLars, kIntelLars, kLarcScale, kLarcClip };

/// The numbers of one update that hold for all parameters.
struct UpdateSettings {
  /// For Adam, it includes the correction of the moments' bias.
  double rate = 0;
  /// The rate without that correction, for the decay of AdamW.
  double decay_rate = 0;
  double gradient_factor = 1;
  /// Weight decay, by the weight's sign and by the weight.
  float l1 = 0, l2 = 0;
  float momentum = 0;
  /// What the mean of squared gradients keeps of its past.
  float square_decay = 0;
  float delta = 0;
  float lars_eta = 0;
  Trust trust = Trust::kLars;

  bool operator==(const UpdateSettings&) const = default;
};

struct SquareSums {
  double gradient, weights;
};

/// You et al., "Large batch training of convolutional networks". `factor` is a GradientScaling's.
CAFFE_HOST_DEVICE inline double TrustRatio(const UpdateSettings& all, double factor,
                                           float decay_mult, const SquareSums& sums) {
  const double weights = std::sqrt(sums.weights);
  const double gradient = std::sqrt(sums.gradient) * all.gradient_factor * factor;
  const bool larc = all.trust == Trust::kLarcScale || all.trust == Trust::kLarcClip;
  const float decay = all.l2 * (all.trust == Trust::kLars ? decay_mult : 1);
  double ratio = 1;
  if (weights != 0 && gradient != 0) {
    ratio = all.lars_eta * weights /
            (larc ? gradient / (1 - all.momentum) : gradient + decay * weights);
  }
  if (all.trust != Trust::kLarcClip) return ratio;
  return ratio < all.rate ? ratio / all.rate : 1;
}

/// The settings for one parameter, in its own type.
template <typename T>
struct UpdateMath {
  CAFFE_HOST_DEVICE UpdateMath(const UpdateSettings& all, double factor, double lr_mult,
                               float decay_mult)
      : rate(static_cast<T>(all.rate * lr_mult)),
        decay_rate(static_cast<T>(all.decay_rate * lr_mult)),
        gradient_factor(static_cast<T>(all.gradient_factor * factor)),
        l1(T(all.l1) * decay_mult),
        l2(T(all.l2) * decay_mult),
        momentum(all.momentum),
        square_decay(all.square_decay),
        delta(all.delta) {}

  /// Returns what to subtract from `weight`, and advances the history that the rule has.
  CAFFE_HOST_DEVICE T operator()(UpdateRule rule, T weight, T gradient, T& first, T& second) const {
    const T sign = (weight > 0 ? T(1) : T(0)) - (weight < 0 ? T(1) : T(0));
    const T g = rule == UpdateRule::kAdamW ? gradient * gradient_factor
                                           : gradient * gradient_factor + l2 * weight + l1 * sign;
    switch (rule) {
      case UpdateRule::kSgd:
      case UpdateRule::kLars:
        first = momentum * first + rate * g;
        return first;
      case UpdateRule::kNesterov:
        first = momentum * first + rate * g;
        return momentum * first + rate * g;
      case UpdateRule::kAdaGrad:
        first += g * g;
        return rate * g / (std::sqrt(first) + delta);
      case UpdateRule::kRmsProp:
        first = Blend(first, g * g, square_decay);
        return rate * g / (std::sqrt(first) + delta);
      case UpdateRule::kAdaDelta: {
        first = Blend(first, g * g, momentum);
        const T step = g * std::sqrt((second + delta) / (first + delta));
        second = Blend(second, step * step, momentum);
        return rate * step;
      }
      case UpdateRule::kAdam:
      case UpdateRule::kAdamW: {
        first = Blend(first, g, momentum);
        second = Blend(second, g * g, square_decay);
        const T step = rate * first / (std::sqrt(second) + delta);
        return rule == UpdateRule::kAdam ? step : step + decay_rate * (l2 * weight + l1 * sign);
      }
      case UpdateRule::kGradient:
        break;
    }
    return g;
  }

  CAFFE_HOST_DEVICE static T Blend(T past, T now, T keep) { return keep * past + (1 - keep) * now; }

  T rate, decay_rate, gradient_factor, l1, l2, momentum, square_decay, delta;
};

/// Dynamic loss scaling (Micikevicius et al., "Mixed precision training"). Scales are powers of
/// two, so applying and removing one is exact.
struct LossScale {
  static constexpr float kInitial = 0x1p14F, kLeast = 0x1p-10F, kMost = 0x1p24F;
  static constexpr int32_t kStepsToGrow = 1000;

  /// For the next pass.
  float next = kInitial;
  /// The steps taken since it last changed.
  int32_t age = 0;
  /// What the present gradients have been multiplied by.
  float applied = 1;
};

/// The first loss that was not finite. Updates stand still once it is raised, so that the weights
/// which gave that loss are still there when the host learns of it.
struct LossAlarm {
  bool raised = false;
  int32_t iteration = 0, pass = 0;
  /// Which of the net's losses.
  int32_t loss = 0;
};

/// What the joint norm of the gradients means for an update.
struct GradientScaling {
  double norm = 0;
  /// Clips the gradients, and removes the loss scale.
  double factor = 1;
  /// The loss scale of a step that overflowed and is to be skipped; otherwise 0.
  float overflowed_at = 0;
};

/// A negative `clip` is none. `scale` may be null; if not, it is adjusted for the next pass.
CAFFE_HOST_DEVICE inline GradientScaling ComputeGradientScaling(double sum_of_squares, float clip,
                                                                LossScale* scale) {
  GradientScaling scaling;
  if (scale != nullptr) scaling.factor /= scale->applied;
  scaling.norm = std::sqrt(sum_of_squares) * scaling.factor;
  if (clip >= 0 && scaling.norm > clip) scaling.factor *= clip / scaling.norm;
  if (scale == nullptr) return scaling;

  if (!std::isfinite(scaling.norm)) {
    scaling.overflowed_at = scale->next;
    if (scale->next > LossScale::kLeast) scale->next /= 2;
    scale->age = 0;
  } else if (++scale->age >= LossScale::kStepsToGrow) {
    if (scale->next < LossScale::kMost) scale->next *= 2;
    scale->age = 0;
  }
  return scaling;
}

}  // namespace caffe::core
