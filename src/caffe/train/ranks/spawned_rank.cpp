
#include <fcntl.h>

#include "caffe/base/companion.hpp"
#include "caffe/base/environment.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/parallel.hpp"
#include "caffe/solver_factory.hpp"
#include "caffe/train/ranks/job.hpp"
#include "caffe/util/signal_handler.h"

namespace caffe::core {

template <typename Dtype>
static void SolveAsSpawnedRank(const TrainingJob& job) {
  // Ctrl-C reaches the whole process group.
  const SignalHandler signals(SolverAction::STOP, SolverAction::NONE);
  UseLauncherRank({job.gpus().begin(), job.gpus().end()});
  const shared_ptr<Solver<Dtype>> solver(SolverRegistry<Dtype>::CreateSolver(SolverOf(job)));
  solver->SetActionFunction(signals.GetActionFunction());
  SolveJob(job, solver);
}

std::unique_ptr<JobRanks> SpawnRanks(const TrainingJob& job) {
  const std::string entry_path = CompanionPath("libcaffe_rank.so");
  const OpenFile entry(entry_path, O_RDONLY);
  if (entry.fd() < 0)
    throw RankError("cannot start ranks: ", entry_path, ": ", SystemReason(errno));
  const RankProcesses::Command command{
      .program = "/proc/self/exe",
      .arguments = {program_invocation_name, LibraryPath()},
      .environment = {Text("LD_PRELOAD=", GetEnv("LD_PRELOAD"), ' ', entry.proc_path())},
      .files = {entry.fd()}};
  return std::make_unique<JobRanks>(job, command, /*first=*/1);
}

}  // namespace caffe::core

/// What those processes run in the place of main (comm/preload/entry.cpp).
extern "C" int CaffeRankMain(const char* program) {
  using namespace caffe;
  // Programs that a layer starts must run their own main.
  const string preloaded = core::GetEnv("LD_PRELOAD");
  setenv("LD_PRELOAD", preloaded.substr(0, preloaded.rfind(' ')).c_str(), /*replace=*/1);
  FLAGS_logtostderr = true;
  FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_WARNING);
  InitLogging(program);
  try {
    const core::TrainingJob job = core::InheritedJob().value();
    job.in_double() ? core::SolveAsSpawnedRank<double>(job) : core::SolveAsSpawnedRank<float>(job);
    return 0;
  } catch (const std::exception& error) {
    LOG(ERROR) << "Rank " << Caffe::solver_rank() << ": " << error.what();
    return 1;
  }
}
