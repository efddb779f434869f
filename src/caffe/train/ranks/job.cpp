#include "caffe/train/ranks/job.hpp"

#include <sys/mman.h>

#include "caffe/format/file/file.hpp"
#include "caffe/parallel.hpp"
#include "caffe/plugin.hpp"

namespace caffe::core {

constexpr const char* kJobFileVariable = "CAFFE_JOB_FILE";

static void WriteJob(const TrainingJob& job, const std::string& path) {
  std::ofstream file(path, std::ios::binary);
  if (!job.SerializeToOstream(&file) || !file.flush()) {
    throw RankError("cannot hand the job over: ", SystemReason(errno));
  }
}

static TrainingJob ReadJob(const std::string& path) {
  TrainingJob job;
  if (!job.ParseFromString(ReadFile(path))) throw RankError("the job in ", path, " is damaged");
  return job;
}

JobRanks::JobRanks(TrainingJob job, RankProcesses::Command command, int first)
    : file_(memfd_create("job", MFD_CLOEXEC)) {
  if (file_.fd() < 0) throw RankError("cannot hand the job over: ", SystemReason(errno));
  for (const std::string& plugin : LoadedPlugins()) job.add_plugins(plugin);
  job.set_file(file_.proc_path());
  WriteJob(job, job.file());
  command.files.push_back(file_.fd());
  command.environment.push_back(Text(kJobFileVariable, '=', job.file()));
  std::ranges::move(Caffe::kernel_policy().ToEnvironment(),
                    std::back_inserter(command.environment));
  processes_.emplace(command, first, job.gpus_size(), PlaceFromLauncher().value_or(RankPlace()));
}

bool JobRanks::AreNeeded(const TrainingJob& job) {
  return job.gpus_size() > 1 && PlaceFromLauncher().value_or(RankPlace()).owns_host();
}

int JobRanks::Supervise() {
  processes_->Supervise();
  return ReadJob(file_.proc_path()).last_iteration();
}

std::optional<TrainingJob> InheritedJob() {
  const char* path = std::getenv(kJobFileVariable);
  if (path == nullptr) return std::nullopt;
  TrainingJob job = ReadJob(path);
  unsetenv(kJobFileVariable);  // A program that a layer starts has a job of its own.
  for (const std::string& plugin : job.plugins()) LoadPlugin(plugin);
  return job;
}

SolverParameter SolverOf(const TrainingJob& job) {
  SolverParameter solver;
  if (!solver.ParseFromString(job.solver())) throw RankError("the job's solver is damaged");
  return solver;
}

bool TrainsAsRank() {
  const std::optional<RankPlace> place = PlaceFromLauncher();
  return place && (place->size > 1 || place->spawned);
}

template <typename Dtype>
void SolveJob(const TrainingJob& job, const shared_ptr<Solver<Dtype>>& solver) {
  solver->net()->set_lean(true);
  for (const auto& net : solver->test_nets()) net->set_lean(true);
  if (Caffe::root_solver() && !(job.resume() && solver->Resume()) && !job.snapshot().empty()) {
    LOG(INFO) << "Resuming from " << job.snapshot();
    solver->Restore(job.snapshot().c_str());
  }
  if (!TrainsAsRank()) {
    LOG(INFO) << "Starting Optimization";
    return solver->Solve();
  }
  NCCL<Dtype> ranks(solver);
  if (job.has_rank_timeout()) ranks.set_timeout(job.rank_timeout());
  ranks.Run({});
  if (!job.has_file() || PlaceFromLauncher().value_or(RankPlace()).local_rank > 0) return;
  TrainingJob answer;
  answer.set_last_iteration(solver->iter());
  WriteJob(answer, job.file());
}

template void SolveJob(const TrainingJob&, const shared_ptr<Solver<float>>&);
template void SolveJob(const TrainingJob&, const shared_ptr<Solver<double>>&);

}  // namespace caffe::core
