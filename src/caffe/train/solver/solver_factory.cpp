#include "caffe/solver_factory.hpp"

#include <filesystem>

#include "caffe/base/registration.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/format/proto/solver_lines.hpp"
#include "caffe/solver.hpp"
#include "caffe/train/solver/solver_warnings.hpp"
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
  try {
    SolverParameter current = param;
    UpgradeSolverAsNeeded(file, &current);
    const auto found = Registry().find(current.type());
    if (found == Registry().end()) {
      string list;
      for (const string& type : SolverTypeList()) list += (list.empty() ? "" : ", ") + type;
      throw SolverError("type is \"", current.type(), "\"; the solvers are ", list,
                        core::Suggestion(current.type(), SolverTypeList()));
    }
    Solver<Dtype>* solver = found->second(current);
    solver->file_ = file;
    core::WarnOfDoubtfulSettings(current, file);
    return solver;
  } catch (const SolverError& error) {
    throw SolverError(core::PlacedInSolver(file, error.what()));
  } catch (const NetError& error) {
    // A net that is written inside the solver knows no file.
    if (!std::string_view(error.what()).starts_with("layer \"")) throw;
    throw NetError(core::PlacedInSolver(file, error.what()));
  }
}

INSTANTIATE_CLASS(SolverRegistry);

}  // namespace caffe
