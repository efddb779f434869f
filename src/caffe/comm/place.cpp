#include "caffe/comm/place.hpp"

#include <unistd.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "caffe/base/environment.hpp"
#include "caffe/error.hpp"

namespace caffe::core {
namespace {

bool IsSet(const char* name) { return !GetEnv(name).empty(); }

int CountIn(const char* name, std::optional<int> otherwise = std::nullopt) {
  const std::string text = GetEnv(name);
  if (text.empty() && otherwise) return *otherwise;
  int count = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (fault != std::errc() || end != text.data() + text.size() || count < 0) {
    throw RankError(name, " is \"", text, "\"; it must be a whole number from 0");
  }
  return count;
}

std::string AddressOfRankZero() {
  const std::string master = GetEnv("MASTER_ADDR");
  if (IsSet("NCCL_COMM_ID") || master.empty()) return GetEnv("NCCL_COMM_ID");
  constexpr int kTorchDefaultPort = 29500;
  // torchrun itself listens on MASTER_PORT.
  return Text(master, ':', CountIn("MASTER_PORT", kTorchDefaultPort) + int64_t{1});
}

RankPlace ReadPlace(const char* rank, const char* size, const char* local_rank,
                    const char* local_size) {
  RankPlace place{.size = CountIn(size), .address = AddressOfRankZero()};
  place.rank = CountIn(rank, place.size == 1 ? std::optional(0) : std::nullopt);
  if (place.rank >= place.size) {
    throw RankError(rank, " is ", place.rank, " but ", size, " is ", place.size,
                    "; ranks are counted from 0");
  }
  place.local_rank = CountIn(local_rank, place.rank);
  place.local_size = place.size == 1 ? 1 : CountIn(local_size, 0);
  return place;
}

/// The variables that RankProcesses sets.
RankPlace SpawnedPlace() {
  RankPlace place = ReadPlace("CAFFE_RANK", "CAFFE_RANKS", "", "CAFFE_LOCAL_RANKS");
  if (place.local_size == 0) place.local_size = place.size;
  place.local_rank = place.rank % place.local_size;
  place.job = GetEnv("CAFFE_JOB");
  place.spawned = true;
  return place;
}

/// torchrun's variables, which Kubernetes operators and people's scripts also set.
RankPlace TorchPlace() {
  RankPlace place = ReadPlace("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE");
  place.job = place.size == 1 ? NewJobName()
                              : Text(place.address, ' ', GetEnv("TORCHELASTIC_RUN_ID"), ' ',
                                     GetEnv("TORCHELASTIC_RESTART_COUNT"));
  if (place.local_size > 0) return place;
  for (const char* loopback : {"127.", "localhost:", "::1:", "[::1]:"}) {
    if (place.address.starts_with(loopback)) place.local_size = place.size;
  }
  if (!place.one_host() && !IsSet("LOCAL_RANK")) {  // One process for each pod.
    place.local_rank = 0;
    place.local_size = 1;
  }
  return place;
}

RankPlace MpiPlace(const char* rank, const char* size, const char* local_rank,
                   const char* local_size) {
  RankPlace place = ReadPlace(rank, size, local_rank, local_size);
  place.has_mpi = true;
  return place;
}

RankPlace SlurmPlace() {
  RankPlace place = ReadPlace("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "");
  const int hosts = CountIn("SLURM_STEP_NUM_NODES", 0);
  // Only the equalities with `size` and with 1 have to be exact.
  if (hosts > 0) place.local_size = (place.size - 1) / hosts + 1;
  place.has_mpi = IsSet("PMIX_RANK") || IsSet("PMI_RANK");
  if (place.one_host() || !place.address.empty() || !place.has_mpi) {
    place.job = Text("slurm ", GetEnv("SLURM_JOB_ID"), '.', GetEnv("SLURM_STEP_ID"));
  }
  return place;
}

/// Whether this was typed into the shell of `srun --pty`, which is task 0 of a step whose other
/// tasks will never join it. Steps that the shell starts inherit SLURM_PTY_PORT, but their tasks
/// read from pipes.
bool InSlurmShell() {
  if (!IsSet("SLURM_PTY_PORT") || CountIn("SLURM_PROCID", 0) != 0) return false;
  const int task = CountIn("SLURM_TASK_PID", 0);
  std::error_code unknown;
  return task != getpid() && !std::filesystem::is_fifo(Text("/proc/", task, "/fd/0"), unknown);
}

}  // namespace

// Launchers nest, as torchrun does inside srun, so the innermost kinds come first.
std::optional<RankPlace> PlaceFromLauncher() {
  if (IsSet("CAFFE_RANKS")) {
    if (!IsSet("CAFFE_JOB") && CountIn("CAFFE_RANKS") == 1) return std::nullopt;
    return SpawnedPlace();
  }
  if (IsSet("TORCHELASTIC_RUN_ID") && IsSet("WORLD_SIZE")) return TorchPlace();
  if (IsSet("OMPI_COMM_WORLD_SIZE")) {
    return MpiPlace("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                    "OMPI_COMM_WORLD_LOCAL_SIZE");
  }
  if (IsSet("MPI_LOCALNRANKS")) {
    return MpiPlace("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
  }
  const int slurm_tasks = CountIn("SLURM_STEP_NUM_TASKS", 0);
  if (slurm_tasks > 1 && !InSlurmShell()) return SlurmPlace();
  if (IsSet("WORLD_SIZE") && !AddressOfRankZero().empty()) return TorchPlace();
  // srun sets PMI's variables for a shell or a single task too.
  if (IsSet("PMI_SIZE") && CountIn("PMI_SIZE") != slurm_tasks) {
    return MpiPlace("PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE");
  }
  for (const char* rank : {"PMI_RANK", "PMI_ID", "PMIX_RANK"}) {
    if (!IsSet(rank) || (slurm_tasks > 0 && CountIn(rank) == 0)) continue;
    throw RankError(rank, " says that a launcher started this process, but not with how many ",
                    "others. Set RANK, WORLD_SIZE, LOCAL_RANK and NCCL_COMM_ID, or set ",
                    "CAFFE_RANKS=1 to train alone");
  }
  return std::nullopt;
}

RankPlace PlaceOnThisHost(const std::string& job, int rank, int size) {
  return {rank, size, rank, size, job};
}

std::string NewJobName() {
  std::random_device entropy;
  return Text("doppio-", getpid(), '-', std::hex, entropy(), entropy());
}

int ChooseGpu(const RankPlace& place, std::span<const int> gpus) {
  if (gpus.size() == 1) return gpus[0];
  if (place.local_rank < std::ssize(gpus)) return gpus[place.local_rank];
  throw RankError("rank ", place.rank, " is number ", place.local_rank,
                  " of its host, counted from 0, but there are only ", gpus.size(), " GPUs to use");
}

double DefaultRankTimeout() {
  constexpr double kDefaultSeconds = 300;
  const std::string text = GetEnv("CAFFE_RANK_TIMEOUT");
  return text.empty() ? kDefaultSeconds : ParseRankTimeout(text);
}

double ParseRankTimeout(const std::string& text) {
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds >= 1) || !std::isfinite(seconds)) {
    throw RankError("the ranks' time-out is \"", text, "\"; give 1 or more seconds");
  }
  return seconds;
}

}  // namespace caffe::core
