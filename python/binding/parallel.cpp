#include "binding.hpp"
#include "caffe/train/ranks/job.hpp"
#include "caffe/user_config.hpp"

namespace caffe::python {
namespace {

using FloatNccl = NCCL<float>;
using core::TrainingJob;

#ifdef USE_NCCL
constexpr bool kHasNccl = true;
#else
constexpr bool kHasNccl = false;
#endif

TrainingJob MakeJob(const string& solver, const string& file, const vector<int>& gpus,
                    const string& snapshot, bool resume) {
  TrainingJob job;
  job.set_solver(solver);
  job.set_solver_file(file);
  job.mutable_gpus()->Add(gpus.begin(), gpus.end());
  job.set_snapshot(snapshot);
  job.set_resume(resume);
  return job;
}

/// Solves as `caffe train` does: on a signal it saves, and stops unless that is SIGHUP.
void SolveWithSignals(const TrainingJob& job, const shared_ptr<Solver<float>>& solver) {
  const SignalHandler signals(SolverAction::STOP, SolverAction::SNAPSHOT);
  solver->SetActionFunction(signals.GetActionFunction());
  solver->set_snapshot_on_stop(true);
  core::SolveJob(job, solver);
}

int RunRanks(const TrainingJob& job, const vector<string>& words, const string& setting) {
  return core::JobRanks(job, {words.at(0), words, {setting}}, /*first=*/0).Supervise();
}

}  // namespace

void BindParallel(py::module_& module) {
  module.def(
      "has_nccl", [] { return kHasNccl; }, "Whether this build can train on several GPUs.");
  module.def("new_uid", [] { return py::bytes(FloatNccl::new_uid()); });
  module.def("use_launcher_rank", &UseLauncherRank, WithoutGil());
  module.def("inherited_job", &core::InheritedJob);
  py::class_<TrainingJob>(module, "TrainingJob")
      .def(py::init(&MakeJob))
      .def("make_solver",
           [](const TrainingJob& job) { return MakeSolver(job.solver(), job.solver_file()); })
      .def("gpus",
           [](const TrainingJob& job) { return vector(job.gpus().begin(), job.gpus().end()); })
      .def("needs_ranks", &core::JobRanks::AreNeeded)
      .def("run_ranks", &RunRanks, WithoutGil())
      .def("solve", &SolveWithSignals, WithoutGil());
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
