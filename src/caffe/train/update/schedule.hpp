// The learning rate and the other numbers of each iteration's update. They follow from the settings
// and the iteration alone, so a resumed run obeys a solver file that has been edited.
#pragma once

#include <optional>

#include "caffe/ops/update_rule.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// The rule that a solver runs: that of its type, unless a fork's field makes SGD a kind of LARS.
UpdateRule RuleOf(const SolverParameter& solver, UpdateRule of_type);

/// How many times `step` or `multistep` has lowered the rate, up to and including this iteration.
/// The other policies have no steps.
std::optional<int> StepAt(const SolverParameter& solver, int iteration);
/// The settings must have passed CheckSchedule. Only the policy `plateau` depends on more than
/// them: on how often the tests have reached one.
double RateAt(const SolverParameter& solver, int iteration, int plateaus = 0);
UpdateSettings SettingsAt(const SolverParameter& solver, UpdateRule rule, int iteration,
                          double rate);

/// The rates that a program has set in place of the solver file's.
class RateOverrides {
 public:
  /// SetBaseRate changes `solver`, which must outlive this.
  explicit RateOverrides(SolverParameter& solver) : solver_(solver) {}

  void SetBaseRate(float rate);
  /// Call it when the settings have been replaced.
  void ForgetBaseRate() { configured_base_lr_.reset(); }
  /// The settings with the `base_lr` that they came with.
  SolverParameter ConfiguredParam() const;

  void SaveTo(RunState& run) const;
  /// Takes a state's overrides, unless this program has set a rate or `base_lr` has been edited.
  void RestoreFrom(const RunState& run);

  /// Replaces `lr_policy`.
  std::optional<double> fixed_rate;

 private:
  float configured_base_lr() const { return configured_base_lr_.value_or(solver_.base_lr()); }

  SolverParameter& solver_;
  /// The `base_lr` that SetBaseRate first replaced.
  std::optional<float> configured_base_lr_;
};

}  // namespace caffe::core
