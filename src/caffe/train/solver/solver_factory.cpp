#include "caffe/solver_factory.hpp"

#include <filesystem>

#include "caffe/base/registration.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/base/text.hpp"
#include "caffe/net/layer_error.hpp"
#include "caffe/train/solver/setting_error.hpp"
#include "caffe/train/solver/settings.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {

SolverParameter ReadSolverFile(const string& file) {
  namespace fs = std::filesystem;
  SolverParameter solver;
  ReadSolverParamsFromTextFileOrDie(file, &solver);
  const auto locate = [&](string& net) {
    const fs::path beside = fs::path(file).parent_path() / net;
    std::error_code ignored;
    if (!fs::exists(net, ignored) && fs::is_regular_file(beside, ignored)) net = beside.string();
  };
  if (solver.has_net()) locate(*solver.mutable_net());
  if (solver.has_train_net()) locate(*solver.mutable_train_net());
  for (string& net : *solver.mutable_test_net()) locate(net);

  std::error_code ignored;
  if (!solver.has_snapshot_prefix()) {
    solver.set_snapshot_prefix(fs::path(file).replace_extension().string());
  } else if (const fs::path prefix = solver.snapshot_prefix(); fs::is_directory(prefix, ignored)) {
    solver.set_snapshot_prefix((prefix / fs::path(file).stem()).string());
  }
  return solver;
}

template <typename Dtype>
typename SolverRegistry<Dtype>::CreatorRegistry& SolverRegistry<Dtype>::Registry() {
  static CreatorRegistry creators;
  return creators;
}

template <typename Dtype>
void SolverRegistry<Dtype>::AddCreator(const string& type, Creator creator) {
  core::Register([&]() -> core::Undo {
    if (!Registry().emplace(type, creator).second) {
      throw Error("the solver type \"", type, "\" is registered twice");
    }
    return [type] { Registry().erase(type); };
  });
}

template <typename Dtype>
vector<string> SolverRegistry<Dtype>::SolverTypeList() {
  vector<string> types;
  for (const auto& entry : Registry()) types.push_back(entry.first);
  return types;
}

template <typename Dtype>
Solver<Dtype>* SolverRegistry<Dtype>::CreateSolver(const SolverParameter& param,
                                                   const string& file) {
  SolverParameter current = param;
  UpgradeSolverAsNeeded(file, &current);
  const auto create = [&] {
    const auto found = Registry().find(current.type());
    if (found != Registry().end()) return found->second(current);
    core::RefuseSetting("type", " is \"", current.type(), "\"; the solvers are ",
                        core::Joined(SolverTypeList(), ", "),
                        core::Suggestion(current.type(), SolverTypeList()));
  };
  try {
    // A creator is given no file, as in BVLC Caffe, so its errors are placed afterwards.
    Solver<Dtype>* solver = core::InSolverFile(file, create);
    solver->set_file(file);
    core::WarnOfDoubtfulSettings(current, file);
    return solver;
  } catch (const core::LayerError& error) {
    const auto is_at_fault = [&](const LayerParameter& layer) {
      return core::LayerSite(layer) == error.site;
    };
    const core::FileLine place = core::LocateInlineLayer(file, is_at_fault);
    if (place.line == 0) throw;
    throw NetError(place.Prefix(), error.what());
  }
}

INSTANTIATE_CLASS(SolverRegistry);

}  // namespace caffe
