// Where a process stands in a job, as its launcher's environment tells it.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace caffe::core {

struct RankPlace {
  int rank = 0, size = 1;
  /// Among the ranks of this host. The size is 0 if the launcher does not give it.
  int local_rank = 0, local_size = 0;
  /// Names the job among those of this host. Empty if the ranks must meet through MPI.
  std::string job;
  /// NCCL_COMM_ID, or what stands in for it.
  std::string address;
  /// Whether the launcher is one that MPI can start under.
  bool has_mpi = false;

  bool one_host() const { return local_size == size; }
  bool address_is_loopback() const {
    return address.starts_with("127.") || address.starts_with("localhost:");
  }
};

/// Nothing unless a launcher started this process. Throws RankError at a variable that is wrong.
std::optional<RankPlace> PlaceFromLauncher();
/// The place of a rank whose job, from NewJobName, runs on this host alone.
RankPlace PlaceOnThisHost(const std::string& job, int rank, int size);
std::string NewJobName();

/// The one of `gpus` that a rank takes: that at its local rank, or the only one.
int ChooseGpu(const RankPlace& place, std::span<const int> gpus);

/// The seconds that one rank waits for another: CAFFE_RANK_TIMEOUT, or 300.
double RankTimeout();

}  // namespace caffe::core
