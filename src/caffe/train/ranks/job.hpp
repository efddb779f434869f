// A training job, as `caffe train`, `caffe.train` and NCCL::Run hand it to the ranks that they
// start.
#pragma once

#include <memory>
#include <optional>

#include "caffe/base/open_file.hpp"
#include "caffe/comm/rank_processes.hpp"
#include "caffe/solver.hpp"
#include "caffe/train/ranks/job.pb.h"

namespace caffe::core {

/// A process for each of a job's GPUs. They inherit the job as a file in memory, and this thread's
/// plugins and kernel policy.
class JobRanks {
 public:
  /// `command` runs a program that calls InheritedJob. `first` is as for RankProcesses.
  JobRanks(TrainingJob job, RankProcesses::Command command, int first);

  /// Whether the job has several GPUs, and no launcher has started a process for each.
  static bool AreNeeded(const TrainingJob& job);

  RankProcesses& processes() { return *processes_; }
  /// Passes signals on until the ranks have ended, and returns the iteration that they reached.
  int Supervise();

 private:
  OpenFile file_;
  std::optional<RankProcesses> processes_;
};

/// The job that JobRanks has started this process for, if it has. It loads the job's plugins.
std::optional<TrainingJob> InheritedJob();

SolverParameter SolverOf(const TrainingJob& job);

/// Whether this process trains together with others that a launcher has started.
bool TrainsAsRank();

/// Trains `solver`, which was made from the job on this rank's device, up to `max_iter`.
template <typename Dtype>
void SolveJob(const TrainingJob& job, const shared_ptr<Solver<Dtype>>& solver);

/// For NCCL::Run: starts ranks 1 and up, as new processes of the caller's own program. Each makes
/// the job's solver on its own GPU, takes rank 0's state, and solves.
std::unique_ptr<JobRanks> SpawnRanks(const TrainingJob& job);

}  // namespace caffe::core
