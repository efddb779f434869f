#include "caffe/train/solver/settings.hpp"

#include "caffe/base/suggest.hpp"
#include "caffe/base/text.hpp"
#include "caffe/train/solver/setting_error.hpp"

namespace caffe::core {

static void RequireSetting(bool sound, const char* field, double value, const char* needed) {
  if (!sound) RefuseSetting(field, " is ", value, "; it must be ", needed);
}

static void RequireChoice(const char* field, const std::string& value,
                          const std::vector<std::string>& choices) {
  if (std::ranges::count(choices, value) > 0) return;
  RefuseSetting(field, " is \"", value, "\"; use ",
                QuotedList({choices.begin(), choices.end() - 1}), " or \"", choices.back(), '"',
                Suggestion(value, choices));
}

static void CheckNetSettings(const SolverParameter& solver) {
  const int shared = int{solver.has_net()} + int{solver.has_net_param()};
  const int train = shared + int{solver.has_train_net()} + int{solver.has_train_net_param()};
  if (train != 1) {
    throw SettingError(
        {"net", "net_param", "train_net"},
        Text(train == 0 ? "there is no net to train" : "there are several nets to train",
             "; give exactly one of net, net_param, train_net and train_net_param"));
  }
  const int listed = solver.test_net_size() + solver.test_net_param_size();
  const int tests = solver.test_iter_size();
  if (tests < listed || (tests > listed && shared == 0)) {
    throw SettingError({"test_iter", "test_net", "test_net_param"},
                       Text("test_iter is given ", tests, " times for ", listed,
                            " test nets; each test_net and test_net_param needs one"));
  }
  if (solver.test_state_size() != 0 && solver.test_state_size() != tests) {
    RefuseSetting("test_state", " is given ", solver.test_state_size(), " times but test_iter ",
                  tests, " times; give one for each test net, or none");
  }
  for (const int batches : solver.test_iter()) {
    if (batches < 0) RefuseSetting("test_iter", " is ", batches, "; it is a number of batches");
  }
  if (tests > 0 && solver.test_interval() == 0) {
    throw SettingError({"test_interval", "test_iter"},
                       "test_interval is 0; with test_iter it must be positive");
  }
}

static void CheckForkSettings(const SolverParameter& solver) {
  if (solver.rampup_interval() > 0 && solver.warmup_iter() > 0) {
    RefuseSetting("rampup_interval", " and warmup_iter are two kinds of warm-up; give one");
  }
  if (solver.has_warmup_start_lr() && solver.has_warmup_start_factor()) {
    throw SettingError({"warmup_start_lr"},
                       "give warmup_start_lr or warmup_start_factor, not both");
  }
  if (solver.larc() && solver.local_lr_auto()) {
    throw SettingError({"larc"}, "give larc or local_lr_auto, not both");
  }
  for (const auto& [field, value] :
       {std::pair("larc_eta", solver.larc_eta()), {"local_gw_ratio", solver.local_gw_ratio()}}) {
    RequireSetting(value > 0 && std::isfinite(value), field, value, "positive");
  }
  RequireChoice("larc_policy", solver.larc_policy(), {"scale", "clip"});
  RequireChoice("eval_type", solver.eval_type(), {"classification", "detection"});
  RequireChoice("ap_version", solver.ap_version(), {"11point", "MaxIntegral", "Integral"});
  RequireChoice("momentum_policy", solver.momentum_policy(), {"fixed", "poly"});
}

void CheckSettings(const SolverParameter& solver) {
  for (const auto& [field, value, least] :
       {std::tuple("iter_size", solver.iter_size(), 1),
        {"average_loss", solver.average_loss(), 1},
        {"warmup_iter", solver.warmup_iter(), 0},
        {"rampup_interval", solver.rampup_interval(), 0},
        {"max_iter", solver.max_iter(), 0},
        {"display", solver.display(), 0},
        {"snapshot", solver.snapshot(), 0},
        {"snapshot_keep", solver.snapshot_keep(), 0},
        {"early_stop_patience", solver.early_stop_patience(), 0},
        {"plateau_patience", solver.plateau_patience(), 1},
        {"test_interval", solver.test_interval(), 0}}) {
    if (value < least) RefuseSetting(field, " is ", value, "; it must be at least ", least);
  }
  for (const auto& [field, value] : {std::pair("base_lr", solver.base_lr()),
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
    RequireSetting(std::isfinite(value), field, value, "finite");
  }
  const float clip = solver.clip_gradients();
  RequireSetting(!std::isnan(clip), "clip_gradients", clip, "a number");
  const float start = solver.warmup_start_factor();
  RequireSetting(start >= 0 && start <= 1, "warmup_start_factor", start, "from 0 to 1");
  const float share = solver.layer_decay();
  RequireSetting(share > 0 && share <= 1, "layer_decay", share, "above 0 and at most 1");
  const float bucket = solver.reduce_bucket_mb();
  RequireSetting(bucket >= 0 && bucket <= 1e6, "reduce_bucket_mb", bucket, "from 0 to 1e6");
  RequireChoice("regularization_type", solver.regularization_type(), {"L1", "L2"});
  RequireChoice("reduce_precision", solver.reduce_precision(), {"fp32", "bf16", "fp16"});
  if (solver.has_snapshot_best_goal()) {
    RequireChoice("snapshot_best_goal", solver.snapshot_best_goal(), {"max", "min"});
    if (!solver.has_snapshot_best()) RefuseSetting("snapshot_best_goal", " needs snapshot_best");
  }
  if (solver.early_stop_patience() > 0 && !solver.has_snapshot_best())
    RefuseSetting("early_stop_patience", " needs snapshot_best, the score that it watches");
  const float decay = solver.ema_decay();
  RequireSetting(decay >= 0 && decay < 1, "ema_decay", decay, "in [0, 1)");
  try {
    if (solver.has_precision()) ParsePrecision(solver.precision());
  } catch (const Error& error) {
    throw SettingError({"precision"}, error.what());
  }
  CheckForkSettings(solver);
  CheckNetSettings(solver);
  // Without a max_iter and without tests, a solver can only be meant for a program's Step calls.
  const bool only_scores =
      solver.max_iter() == 0 && (solver.has_max_iter() || solver.test_iter_size() > 0);
  if (solver.has_lr_policy() && !only_scores) CheckSchedule(solver);
}

void CheckSchedule(const SolverParameter& solver) {
  static const std::vector<std::string> kPolicies = {"fixed",     "step",      "exp",     "inv",
                                                     "multistep", "poly",      "sigmoid", "cosine",
                                                     "plateau",   "multifixed"};
  const std::string& policy = solver.lr_policy();
  if (std::ranges::count(kPolicies, policy) == 0) {
    RefuseSetting("lr_policy", " is ", solver.has_lr_policy() ? '"' + policy + '"' : "missing",
                  "; the policies are ", Joined(kPolicies, ", "), Suggestion(policy, kPolicies));
  }
  const auto require = [&](bool sound, const char* field, auto value, const char* needed) {
    if (sound) return;
    throw SettingError({field, "lr_policy"}, Text(field, " is ", value, "; lr_policy \"", policy,
                                                  "\" needs it to be ", needed));
  };
  const int end = solver.max_iter();
  if (policy == "step") require(solver.stepsize() > 0, "stepsize", solver.stepsize(), "positive");
  if (policy == "poly") require(end > 0, "max_iter", end, "positive");
  if (policy == "cosine") {
    require(end > solver.warmup_iter(), "max_iter", end, "more than warmup_iter");
  }
  if (policy == "step" || policy == "multistep" || policy == "exp" || policy == "inv") {
    require(solver.gamma() >= 0, "gamma", solver.gamma(), "0 or more");
  }
  if (policy == "plateau") {
    require(solver.gamma() > 0 && solver.gamma() < 1, "gamma", solver.gamma(), "between 0 and 1");
    require(solver.has_snapshot_best(), "snapshot_best", "missing", "the score that it watches");
  }
  if (policy == "multifixed") {
    if (solver.stagelr_size() == 0 || solver.stagelr_size() != solver.stageiter_size()) {
      RefuseSetting("stagelr", " is given ", solver.stagelr_size(), " times and stageiter ",
                    solver.stageiter_size(),
                    R"(; lr_policy "multifixed" needs both for each stage)");
    }
    for (const float rate : solver.stagelr())
      require(std::isfinite(rate), "stagelr", rate, "finite");
  }
  if (solver.momentum_policy() == "poly" && (end == 0 || solver.momentum_power() < 0)) {
    RefuseSetting("momentum_policy",
                  R"( "poly" needs a max_iter, and a momentum_power of 0 or more)");
  }
}

void CheckRule(const SolverParameter& solver, UpdateRule rule) {
  const bool l2 = solver.regularization_type() == "L2";
  if ((solver.larc() || solver.local_lr_auto()) && (rule != UpdateRule::kSgd || !l2)) {
    RefuseSetting(solver.larc() ? "larc" : "local_lr_auto",
                  R"( needs type "SGD" and regularization_type "L2")");
  }
  if (solver.momentum_policy() != "fixed" && rule != UpdateRule::kSgd &&
      rule != UpdateRule::kNesterov) {
    RefuseSetting("momentum_policy", R"( needs type "SGD" or "Nesterov")");
  }
  if ((rule == UpdateRule::kAdaGrad || rule == UpdateRule::kRmsProp) && solver.momentum() != 0) {
    RefuseSetting("momentum", " is ", solver.momentum(), "; AdaGrad and RMSProp have none");
  }
  const auto require_fraction = [](const char* field, float value) {
    RequireSetting(value >= 0 && value < 1, field, value, "in [0, 1)");
  };
  if (rule == UpdateRule::kRmsProp) require_fraction("rms_decay", solver.rms_decay());
  if (rule == UpdateRule::kLars) {
    RequireSetting(solver.lars_eta() > 0, "lars_eta", solver.lars_eta(), "positive");
    if (!l2) RefuseSetting("regularization_type", R"( is "L1"; LARS is defined for "L2")");
  }
  if (IsAdam(rule)) {
    require_fraction("momentum", solver.momentum());
    require_fraction("momentum2", solver.momentum2());
  }
}

void WarnOfDoubtfulSettings(const SolverParameter& solver, const std::string& file) {
  const auto warn_if = [&](bool doubtful, const char* field, const auto&... rest) {
    LOG_IF(WARNING, doubtful && Caffe::root_solver())
        << Text(LocateSetting(file, {field, "lr_policy"}).Prefix(), field, rest...);
  };
  const std::string& policy = solver.lr_policy();
  warn_if(!solver.has_base_lr() && (solver.max_iter() > 0 || solver.epochs() > 0), "base_lr",
          " is missing, so nothing is learned");
  warn_if(solver.base_lr() < 0, "base_lr", " is ", solver.base_lr(),
          ", so the loss is made to rise");
  warn_if(solver.weight_decay() < 0, "weight_decay", " is ", solver.weight_decay(),
          ", so the weights are made to grow");
  warn_if(solver.momentum() < 0 || solver.momentum() >= 1, "momentum", " is ", solver.momentum(),
          "; it is usually in [0, 1)");
  warn_if(!solver.has_gamma() && (policy == "step" || policy == "multistep" || policy == "exp"),
          "gamma", " is missing, so lr_policy \"", policy, "\" takes the rate to 0");
  warn_if(policy == "multistep" && solver.stepvalue().empty() && solver.stepvalue_epochs().empty(),
          "stepvalue", " is missing, so lr_policy \"multistep\" never changes the rate");
  warn_if(policy == "multistep" && !std::ranges::is_sorted(solver.stepvalue()), "stepvalue",
          " is not in rising order, so some steps come late");
  warn_if(solver.test_interval() > 0 && solver.test_iter().empty() && !solver.test_whole_set(),
          "test_interval", " is set without test_iter, so nothing is tested");
}

}  // namespace caffe::core
