#include "caffe/train/update/schedule.hpp"

#include <numbers>

#include "caffe/common.hpp"
#include "caffe/train/report/solver_log.hpp"

namespace caffe::core {

static Trust TrustOf(const SolverParameter& solver) {
  if (solver.larc()) return solver.larc_policy() == "clip" ? Trust::kLarcClip : Trust::kLarcScale;
  return solver.local_lr_auto() ? Trust::kIntelLars : Trust::kLars;
}

UpdateRule RuleOf(const SolverParameter& solver, UpdateRule of_type) {
  return TrustOf(solver) != Trust::kLars ? UpdateRule::kLars : of_type;
}

static double StageRate(const SolverParameter& solver, int iteration) {
  int stage = 0;
  while (stage + 1 < solver.stageiter_size() && iteration > solver.stageiter(stage)) ++stage;
  return solver.stagelr(stage);
}

/// Applies whichever of the three kinds of warm-up is set to the policy's `rate`.
static double WarmedUp(const SolverParameter& solver, double time, double rate) {
  const double base = solver.base_lr();
  if (time < solver.rampup_interval()) {
    return std::lerp(double{solver.rampup_lr()}, base,
                     std::pow(time / solver.rampup_interval(), 2));
  }
  if (time >= solver.warmup_iter()) return rate;
  const double done = time / solver.warmup_iter();
  return solver.has_warmup_start_lr()
             ? std::lerp(double{solver.warmup_start_lr()}, base, done)
             : rate * std::lerp(double{solver.warmup_start_factor()}, 1.0, done);
}

std::optional<int> StepAt(const SolverParameter& solver, int iteration) {
  if (solver.lr_policy() == "step" && solver.stepsize() > 0) {
    return std::max(iteration, 0) / solver.stepsize();
  }
  if (solver.lr_policy() != "multistep") return std::nullopt;
  // As in BVLC Caffe, an iteration takes at most one step.
  int step = 0;
  for (int64_t taken_at = -1; step < solver.stepvalue_size(); ++step) {
    taken_at = std::max<int64_t>(taken_at + 1, solver.stepvalue(step));
    if (taken_at > iteration) break;
  }
  return step;
}

double RateAt(const SolverParameter& solver, int iteration, int plateaus) {
  const std::string& policy = solver.lr_policy();
  const double gamma = solver.gamma();
  const double power = solver.power();
  const double time = iteration;
  double factor = 1;
  if (const std::optional<int> step = StepAt(solver, iteration)) {
    factor = std::pow(gamma, *step);
  } else if (policy == "plateau") {
    factor = std::pow(gamma, plateaus);
  } else if (policy == "exp") {
    factor = std::pow(gamma, time);
  } else if (policy == "inv") {
    factor = std::pow(1 + gamma * time, -power);
  } else if (policy == "poly") {
    factor = std::pow(std::max(0.0, 1 - time / solver.max_iter()), power);
  } else if (policy == "sigmoid") {
    factor = 1 / (1 + std::exp(gamma * (solver.stepsize() - time)));
  }
  double rate = policy == "multifixed" ? StageRate(solver, iteration) : solver.base_lr() * factor;
  const double warmup = solver.warmup_iter();
  const double least = solver.min_lr();
  if (policy == "cosine") {
    const double done = std::clamp((time - warmup) / (solver.max_iter() - warmup), 0.0, 1.0);
    rate = std::lerp(least, rate, (1 + std::cos(std::numbers::pi * done)) / 2);
  } else if (policy == "poly") {
    rate += least * (1 - factor);
  } else if (least > 0) {
    rate = std::max(rate, least);
  }
  return WarmedUp(solver, time, rate);
}

static float MomentumAt(const SolverParameter& solver, int iteration) {
  if (solver.momentum_policy() != "poly") return solver.momentum();
  const double done = std::min(1.0, static_cast<double>(iteration) / solver.max_iter());
  return std::lerp(solver.momentum(), solver.max_momentum(),
                   static_cast<float>(std::pow(done, solver.momentum_power())));
}

UpdateSettings SettingsAt(const SolverParameter& solver, UpdateRule rule, int iteration,
                          double rate) {
  const bool l1 = solver.regularization_type() == "L1";
  const double decay_rate = rule == UpdateRule::kAdamW ? rate : 0;
  if (IsAdam(rule)) {
    const double updates = iteration + 1.0;
    rate *= std::sqrt(1 - std::pow(solver.momentum2(), updates)) /
            (1 - std::pow(solver.momentum(), updates));
  }
  return {.rate = rate,
          .decay_rate = decay_rate,
          .gradient_factor = 1.0 / solver.iter_size(),
          .l1 = l1 ? solver.weight_decay() : 0,
          .l2 = l1 ? 0 : solver.weight_decay(),
          .momentum = MomentumAt(solver, iteration),
          .square_decay = IsAdam(rule) ? solver.momentum2() : solver.rms_decay(),
          .delta = solver.delta(),
          .lars_eta = solver.larc()            ? solver.larc_eta()
                      : solver.local_lr_auto() ? solver.local_gw_ratio()
                                               : solver.lars_eta(),
          .trust = TrustOf(solver)};
}

void RateOverrides::SetBaseRate(float rate) {
  configured_base_lr_ = configured_base_lr();
  solver_.set_base_lr(rate);
}

SolverParameter RateOverrides::ConfiguredParam() const {
  SolverParameter param = solver_;
  if (configured_base_lr_) param.set_base_lr(*configured_base_lr_);
  return param;
}

void RateOverrides::SaveTo(RunState& run) const {
  run.set_configured_base_lr(configured_base_lr());
  if (configured_base_lr_) run.set_changed_base_lr(solver_.base_lr());
  if (fixed_rate) run.set_fixed_lr(*fixed_rate);
}

void RateOverrides::RestoreFrom(const RunState& run) {
  if (fixed_rate || configured_base_lr_ || run.configured_base_lr() != solver_.base_lr()) return;
  if (run.has_changed_base_lr()) SetBaseRate(run.changed_base_lr());
  if (run.has_fixed_lr()) {
    fixed_rate = run.fixed_lr();
    SolverLog("The state sets the learning rate to ", *fixed_rate);
  } else if (run.has_changed_base_lr()) {
    SolverLog("The state sets base_lr to ", solver_.base_lr());
  }
}

}  // namespace caffe::core
