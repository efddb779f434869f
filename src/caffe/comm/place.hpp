// A process's rank in a job, as its launcher's environment gives it.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace caffe::core {

/// The seconds that one rank waits for another: CAFFE_RANK_TIMEOUT, or 300.
double DefaultRankTimeout();
/// Throws RankError unless `text` is a number of seconds from 1 up.
double ParseRankTimeout(const std::string& text);

struct RankPlace {
  int rank = 0, size = 1;
  /// Among the ranks of this host. The size is 0 if the launcher does not give it.
  int local_rank = 0, local_size = 0;
  /// Names the job among those of this host. Empty if the ranks must meet through MPI.
  std::string job;
  /// HOST:PORT, where rank 0 listens for the ranks of other hosts. It may be empty.
  std::string address;
  /// Whether the launcher is one that MPI can start under.
  bool has_mpi = false;
  /// Whether the launcher is RankProcesses.
  bool spawned = false;
  /// The seconds that this rank waits for another.
  double timeout = DefaultRankTimeout();

  bool one_host() const { return local_size == size; }
  /// Whether this process has its host to itself, and could start a rank there for each GPU.
  bool owns_host() const { return size == 1 || (local_size == 1 && !address.empty()); }
};

/// Nothing unless a launcher started this process. Throws RankError at a variable that is wrong.
std::optional<RankPlace> PlaceFromLauncher();
/// The place of a rank whose job, from NewJobName, runs on this host alone.
RankPlace PlaceOnThisHost(const std::string& job, int rank, int size);
std::string NewJobName();

/// The one of `gpus` that a rank takes: that at its local rank, or the only one.
int ChooseGpu(const RankPlace& place, std::span<const int> gpus);

}  // namespace caffe::core
