#include "caffe/train/solver/settings.hpp"

#include <numbers>

#include "caffe/base/suggest.hpp"
#include "caffe/common.hpp"
#include "caffe/detection/metrics/average_precision.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe::core {

static std::string FindNetFault(const SolverParameter& solver) {
  const int shared = int{solver.has_net()} + int{solver.has_net_param()};
  const int train = shared + int{solver.has_train_net()} + int{solver.has_train_net_param()};
  if (train != 1) {
    return Text(train == 0 ? "there is no net to train" : "there are several nets to train",
                "; give exactly one of net, net_param, train_net and train_net_param");
  }
  const int listed = solver.test_net_size() + solver.test_net_param_size();
  const int tests = solver.test_iter_size();
  if (tests < listed || (tests > listed && shared == 0)) {
    return Text("test_iter is given ", tests, " times for ", listed,
                " test nets; each test_net and test_net_param needs one");
  }
  if (solver.test_state_size() != 0 && solver.test_state_size() != tests) {
    return Text("test_state is given ", solver.test_state_size(), " times but test_iter ", tests,
                " times; give one for each test net, or none");
  }
  for (const int batches : solver.test_iter()) {
    if (batches < 0) return Text("test_iter is ", batches, "; it is a number of batches");
  }
  if (tests > 0 && solver.test_interval() <= 0) {
    return Text("test_interval is ", solver.test_interval(),
                "; with test_iter it must be positive");
  }
  return "";
}

static std::string FindForkFault(const SolverParameter& solver) {
  if (solver.rampup_interval() > 0 && solver.warmup_iter() > 0) {
    return "rampup_interval and warmup_iter are two kinds of warm-up; give one";
  }
  if (solver.has_warmup_start_lr() && solver.has_warmup_start_factor()) {
    return "give warmup_start_lr or warmup_start_factor, not both";
  }
  if (solver.larc() && solver.local_lr_auto()) return "give larc or local_lr_auto, not both";
  if (const std::string& policy = solver.larc_policy(); policy != "scale" && policy != "clip") {
    return Text("larc_policy is \"", policy, R"("; use "scale" or "clip")");
  }
  for (const auto& [name, value] :
       {std::pair("larc_eta", solver.larc_eta()), {"local_gw_ratio", solver.local_gw_ratio()}}) {
    if (!(value > 0 && std::isfinite(value)))
      return Text(name, " is ", value, "; it must be positive");
  }
  if (const std::string& type = solver.eval_type();
      type != "classification" && type != "detection") {
    return Text("eval_type is \"", type, R"("; use "classification" or "detection")");
  }
  if (!ParseApVersion(solver.ap_version())) {
    return Text("ap_version is \"", solver.ap_version(),
                R"("; use "11point", "MaxIntegral" or "Integral")");
  }
  if (solver.momentum_policy() == "fixed") return "";
  if (solver.momentum_policy() != "poly") {
    return Text("momentum_policy is \"", solver.momentum_policy(), R"("; use "fixed" or "poly")");
  }
  if (solver.max_iter() > 0 && solver.momentum_power() >= 0) return "";
  return R"(momentum_policy "poly" needs a max_iter, and a momentum_power of 0 or more)";
}

std::string FindSolverFault(const SolverParameter& solver) {
  for (const auto& [name, value, least] : {std::tuple("iter_size", solver.iter_size(), 1),
                                           {"average_loss", solver.average_loss(), 1},
                                           {"warmup_iter", solver.warmup_iter(), 0},
                                           {"rampup_interval", solver.rampup_interval(), 0},
                                           {"max_iter", solver.max_iter(), 0},
                                           {"display", solver.display(), 0},
                                           {"snapshot", solver.snapshot(), 0},
                                           {"snapshot_keep", solver.snapshot_keep(), 0},
                                           {"test_interval", solver.test_interval(), 0}}) {
    if (value < least) return Text(name, " is ", value, "; it must be at least ", least);
  }
  for (const auto& [name, value] : {std::pair("base_lr", solver.base_lr()),
                                    {"gamma", solver.gamma()},
                                    {"power", solver.power()},
                                    {"momentum", solver.momentum()},
                                    {"weight_decay", solver.weight_decay()},
                                    {"min_lr", solver.min_lr()},
                                    {"lars_eta", solver.lars_eta()},
                                    {"warmup_start_lr", solver.warmup_start_lr()},
                                    {"rampup_lr", solver.rampup_lr()},
                                    {"max_momentum", solver.max_momentum()},
                                    {"momentum_power", solver.momentum_power()},
                                    {"delta", solver.delta()}}) {
    if (!std::isfinite(value)) return Text(name, " is ", value, "; it must be finite");
  }
  if (std::isnan(solver.clip_gradients())) return "clip_gradients is nan; it must be a number";
  if (const std::string& type = solver.regularization_type(); type != "L1" && type != "L2") {
    return Text("regularization_type is \"", type, "\"; use \"L1\" or \"L2\"");
  }
  if (const float start = solver.warmup_start_factor(); !(start >= 0 && start <= 1)) {
    return Text("warmup_start_factor is ", start, "; it must be from 0 to 1");
  }
  if (const std::string& name = solver.reduce_precision();
      name != "fp32" && name != "bf16" && name != "fp16") {
    return Text("reduce_precision is \"", name, R"("; use "fp32", "bf16" or "fp16")");
  }
  if (const float size = solver.reduce_bucket_mb(); !(size >= 0 && size <= 1e6)) {
    return Text("reduce_bucket_mb is ", size, "; it must be from 0 to 1e6");
  }
  if (const std::string& goal = solver.snapshot_best_goal(); solver.has_snapshot_best_goal()) {
    if (goal != "max" && goal != "min") {
      return Text("snapshot_best_goal is \"", goal, R"("; use "max" or "min")");
    }
    if (!solver.has_snapshot_best()) return "snapshot_best_goal needs snapshot_best";
  }
  try {
    if (solver.has_precision()) ParsePrecision(solver.precision());
  } catch (const Error& error) {
    return error.what();
  }
  std::string fault = FindForkFault(solver);
  if (fault.empty()) fault = FindNetFault(solver);
  return fault.empty() && solver.has_lr_policy() ? FindScheduleFault(solver) : fault;
}

std::string FindScheduleFault(const SolverParameter& solver) {
  const std::vector<std::string> known = {"fixed", "step",    "exp",    "inv",       "multistep",
                                          "poly",  "sigmoid", "cosine", "multifixed"};
  const std::string& policy = solver.lr_policy();
  if (std::ranges::find(known, policy) == known.end()) {
    std::string list;
    for (const std::string& name : known) list += (list.empty() ? "" : ", ") + name;
    return Text("lr_policy is ", solver.has_lr_policy() ? '"' + policy + '"' : "missing",
                "; the policies are ", list, Suggestion(policy, known));
  }
  const auto needs = [&](const char* name, auto value, const char* what) {
    return Text(name, " is ", value, "; lr_policy \"", policy, "\" needs it to be ", what);
  };
  if (policy == "step" && solver.stepsize() <= 0) {
    return needs("stepsize", solver.stepsize(), "positive");
  }
  if (policy == "poly" && solver.max_iter() <= 0) {
    return needs("max_iter", solver.max_iter(), "positive");
  }
  if (policy == "cosine" && solver.max_iter() <= solver.warmup_iter()) {
    return needs("max_iter", solver.max_iter(), "more than warmup_iter");
  }
  if (policy == "multifixed") {
    if (solver.stagelr_size() == 0 || solver.stagelr_size() != solver.stageiter_size()) {
      return Text("stagelr is given ", solver.stagelr_size(), " times and stageiter ",
                  solver.stageiter_size(), R"(; lr_policy "multifixed" needs both for each stage)");
    }
    for (const float rate : solver.stagelr()) {
      if (!std::isfinite(rate)) return needs("stagelr", rate, "finite");
    }
    return "";
  }
  const bool uses_gamma = policy != "fixed" && policy != "poly" && policy != "cosine";
  if (uses_gamma && policy != "sigmoid" && solver.gamma() < 0) {
    return needs("gamma", solver.gamma(), "0 or more");
  }
  return "";
}

static Trust TrustOf(const SolverParameter& solver) {
  if (solver.larc()) return solver.larc_policy() == "clip" ? Trust::kLarcClip : Trust::kLarcScale;
  return solver.local_lr_auto() ? Trust::kIntelLars : Trust::kLars;
}

UpdateRule RuleOf(const SolverParameter& solver, UpdateRule of_type) {
  return TrustOf(solver) != Trust::kLars ? UpdateRule::kLars : of_type;
}

std::string FindRuleFault(const SolverParameter& solver, UpdateRule rule) {
  if (TrustOf(solver) != Trust::kLars) {
    if (rule != UpdateRule::kSgd || solver.regularization_type() != "L2") {
      return Text(solver.larc() ? "larc" : "local_lr_auto",
                  R"( needs type "SGD" and regularization_type "L2")");
    }
  }
  if (solver.momentum_policy() != "fixed" && rule != UpdateRule::kSgd &&
      rule != UpdateRule::kNesterov) {
    return R"(momentum_policy needs type "SGD" or "Nesterov")";
  }
  const auto unless_fraction = [](const char* name, float value) {
    return value >= 0 && value < 1 ? "" : Text(name, " is ", value, "; it must be in [0, 1)");
  };
  if (rule == UpdateRule::kAdaGrad || rule == UpdateRule::kRmsProp) {
    if (solver.momentum() != 0) {
      return Text("momentum is ", solver.momentum(), "; AdaGrad and RMSProp have none");
    }
  }
  if (rule == UpdateRule::kRmsProp) return unless_fraction("rms_decay", solver.rms_decay());
  if (rule == UpdateRule::kLars && solver.lars_eta() <= 0) {
    return Text("lars_eta is ", solver.lars_eta(), "; it must be positive");
  }
  if (rule == UpdateRule::kLars && solver.regularization_type() != "L2") {
    return R"(regularization_type is "L1"; LARS is defined for "L2")";
  }
  if (!IsAdam(rule)) return "";
  const std::string fault = unless_fraction("momentum", solver.momentum());
  return fault.empty() ? unless_fraction("momentum2", solver.momentum2()) : fault;
}

static double StageRate(const SolverParameter& solver, int iteration) {
  int stage = 0;
  while (stage + 1 < solver.stageiter_size() && iteration > solver.stageiter(stage)) ++stage;
  return solver.stagelr(stage);
}

/// What the three kinds of warm-up make of the policy's `rate`.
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

ScheduledRate RateAt(const SolverParameter& solver, int iteration, int step) {
  const std::string& policy = solver.lr_policy();
  const double gamma = solver.gamma();
  const double power = solver.power();
  const double time = iteration;
  double factor = 1;
  if (policy == "step") {
    step = iteration / solver.stepsize();
    factor = std::pow(gamma, step);
  } else if (policy == "multistep") {
    if (step < solver.stepvalue_size() && iteration >= solver.stepvalue(step)) ++step;
    factor = std::pow(gamma, step);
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
  return {WarmedUp(solver, time, rate), step};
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

/// `net` is the definition itself, or null to read it from `file`. The net's own state overrides
/// the phase, and the solver's `state` overrides both; stages add up.
static NetSource LoadNetSource(const NetParameter* net, const std::string& file, Phase phase,
                               const NetState& state) {
  NetSource source;
  if (net != nullptr) {
    source.net = *net;
  } else {
    ReadNetParamsFromTextFileOrDie(file, &source.net, &source.lines);
  }
  NetState& merged = *source.net.mutable_state();
  if (!merged.has_phase()) merged.set_phase(phase);
  merged.MergeFrom(state);
  return source;
}

NetSource TrainNetOf(const SolverParameter& solver) {
  const bool own = solver.has_train_net() || solver.has_train_net_param();
  const std::string field = own ? "train_net" : "net";
  const std::string& file = own ? solver.train_net() : solver.net();
  const NetParameter& net = own ? solver.train_net_param() : solver.net_param();
  const bool in_file = solver.has_train_net() || solver.has_net();
  LOG_IF(INFO, Caffe::root_solver()) << "Creating training net "
                                     << (in_file ? Text("from ", field, " file: ", file)
                                                 : Text("specified in ", field, "_param."));
  NetSource source = LoadNetSource(in_file ? nullptr : &net, file, TRAIN, solver.train_state());
  for (LayerParameter& layer : *source.net.mutable_layer()) {
    if (solver.batch_norm_across_ranks() && layer.type() == "BatchNorm" &&
        !layer.batch_norm_param().has_across_ranks()) {
      layer.mutable_batch_norm_param()->set_across_ranks(true);
    }
  }
  return source;
}

NetSource TestNetOf(const SolverParameter& solver, int index) {
  const auto load = [&](const NetParameter* net, const std::string& file, const char* field) {
    LOG_IF(INFO, Caffe::root_solver())
        << "Creating test net (#" << index << ") specified by " << field << file;
    return LoadNetSource(net, file, TEST,
                         solver.test_state_size() > 0 ? solver.test_state(index) : NetState());
  };
  const int among_files = index - solver.test_net_param_size();
  if (among_files < 0) return load(&solver.test_net_param(index), "", "test_net_param");
  if (among_files < solver.test_net_size()) {
    return load(nullptr, solver.test_net(among_files), "test_net file: ");
  }
  if (solver.has_net_param()) return load(&solver.net_param(), "", "net_param");
  return load(nullptr, solver.net(), "net file: ");
}

}  // namespace caffe::core
