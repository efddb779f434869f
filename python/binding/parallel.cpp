#include "binding.hpp"
#include "caffe/comm/place.hpp"
#include "caffe/comm/rank_processes.hpp"
#include "caffe/user_config.hpp"

namespace caffe::python {
namespace {

using FloatNccl = NCCL<float>;

/// Solves as `caffe train` does: on a signal it saves, and stops unless that is SIGHUP.
void SolveAsJob(const shared_ptr<Solver<float>>& solver, const std::optional<string>& state,
                bool resume, bool launched) {
  const SignalHandler signals(SolverAction::STOP, SolverAction::SNAPSHOT);
  solver->SetActionFunction(signals.GetActionFunction());
  solver->set_snapshot_on_stop(true);
  const bool resumed = resume && Caffe::root_solver() && solver->Resume();
  const char* file = state && !resumed ? state->c_str() : nullptr;
  if (launched) return FloatNccl(solver).Run({}, file);
  solver->Solve(file);
}

void RunRankProcesses(const vector<string>& arguments, const vector<string>& environment,
                      int count) {
  core::RankProcesses({arguments.at(0), arguments, environment}, 0, count).Supervise();
}

}  // namespace

void BindParallel(py::module_& module) {
#ifdef USE_NCCL
  module.attr("has_nccl") = true;
#else
  module.attr("has_nccl") = false;
#endif
  module.def("new_uid", [] { return py::bytes(FloatNccl::new_uid()); });
  module.def("launched_ranks",
             [] { return core::PlaceFromLauncher().value_or(core::RankPlace{.size = 0}).size; });
  module.def("use_launcher_rank", &UseLauncherRank, WithoutGil());
  module.def("solve_as_job", &SolveAsJob, WithoutGil());
  module.def("run_rank_processes", &RunRankProcesses, WithoutGil());
  py::class_<FloatNccl>(module, "NCCL")
      .def(py::init([](const shared_ptr<Solver<float>>& solver, const string& uid) {
        const py::gil_scoped_release no_gil;
        return std::make_unique<FloatNccl>(solver, uid);
      }))
      .def("broadcast", &FloatNccl::Broadcast, WithoutGil())
      .def("add_to_solver",
           [](FloatNccl& nccl, Solver<float>& solver) { solver.add_callback(&nccl); })
      .def("add_to_net", [](FloatNccl& nccl, Net<float>& net) { net.add_after_backward(&nccl); });
}

}  // namespace caffe::python
