#include "caffe/train/solver/solver_warnings.hpp"

#include "caffe/train/solver/setting_error.hpp"

namespace caffe::core {

void WarnOfDoubtfulSettings(const SolverParameter& solver, const std::string& file) {
  const auto warn_if = [&](bool doubtful, const char* field, const auto&... rest) {
    LOG_IF(WARNING, doubtful && Caffe::root_solver())
        << Text(LocateSetting(file, {field, "lr_policy"}).Prefix(), field, rest...);
  };
  const std::string& policy = solver.lr_policy();
  warn_if(!solver.has_base_lr() && solver.max_iter() > 0, "base_lr",
          " is missing, so nothing is learned");
  warn_if(solver.base_lr() < 0, "base_lr", " is ", solver.base_lr(),
          ", so the loss is made to rise");
  warn_if(solver.weight_decay() < 0, "weight_decay", " is ", solver.weight_decay(),
          ", so the weights are made to grow");
  warn_if(solver.momentum() < 0 || solver.momentum() >= 1, "momentum", " is ", solver.momentum(),
          "; it is usually in [0, 1)");
  warn_if(!solver.has_gamma() && (policy == "step" || policy == "multistep" || policy == "exp"),
          "gamma", " is missing, so lr_policy \"", policy, "\" takes the rate to 0");
  warn_if(policy == "multistep" && solver.stepvalue().empty(), "stepvalue",
          " is missing, so lr_policy \"multistep\" never changes the rate");
  warn_if(policy == "multistep" && !std::ranges::is_sorted(solver.stepvalue()), "stepvalue",
          " is not in rising order, so some steps come late");
  warn_if(solver.test_interval() > 0 && solver.test_iter().empty(), "test_interval",
          " is set without test_iter, so nothing is tested");
}

}  // namespace caffe::core
