#include "caffe/comm/place.hpp"

#include <unistd.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <random>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool IsSet(const char* name) { return !Variable(name).empty(); }

int CountIn(const char* name, std::optional<int> otherwise = std::nullopt) {
  const std::string text = Variable(name);
  if (text.empty() && otherwise) return *otherwise;
  int count = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (fault != std::errc() || end != text.data() + text.size() || count < 0) {
    throw RankError(name, " is \"", text, "\"; it must be a whole number from 0");
  }
  return count;
}

RankPlace ReadPlace(const char* rank, const char* size, const char* local_rank,
                    const char* local_size) {
  RankPlace place{.rank = CountIn(rank), .size = CountIn(size)};
  if (place.rank >= place.size) {
    throw RankError(rank, " is ", place.rank, " but ", size, " is ", place.size,
                    "; ranks are counted from 0");
  }
  place.local_rank = CountIn(local_rank, place.rank);
  place.local_size = place.size == 1 ? 1 : CountIn(local_size, 0);
  place.address = Variable("NCCL_COMM_ID");
  return place;
}

/// torchrun's variables, which people also set by hand.
RankPlace TorchPlace() {
  RankPlace place = ReadPlace("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE");
  const std::string master = Variable("MASTER_ADDR");
  place.job = Text(place.address, ' ', master, ':', Variable("MASTER_PORT"), ' ',
                   Variable("TORCHELASTIC_RUN_ID"), ' ', Variable("TORCHELASTIC_RESTART_COUNT"));
  if (place.address.empty() && !place.one_host() && !master.empty()) {
    // torchrun itself listens on MASTER_PORT.
    place.address = Text(master, ':', CountIn("MASTER_PORT") + 1);
  }
  if (place.address_is_loopback()) place.local_size = place.size;
  return place;
}

RankPlace SlurmPlace() {
  RankPlace place = ReadPlace("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "");
  const int hosts = CountIn("SLURM_STEP_NUM_NODES", 0);
  // Only the equality with `size` has to be exact.
  if (hosts > 0) place.local_size = (place.size + hosts - 1) / hosts;
  place.has_mpi = IsSet("PMIX_RANK") || IsSet("PMI_RANK");
  if (place.one_host() || !place.address.empty() || !place.has_mpi) {
    place.job = Text("slurm ", Variable("SLURM_JOB_ID"), '.', Variable("SLURM_STEP_ID"));
  }
  return place;
}

}  // namespace

// Launchers nest, as torchrun does inside srun, so the innermost kinds come first.
std::optional<RankPlace> PlaceFromLauncher() {
  if (IsSet("CAFFE_RANKS")) {
    if (!IsSet("CAFFE_JOB") && CountIn("CAFFE_RANKS") == 1) return std::nullopt;
    const RankPlace place = ReadPlace("CAFFE_RANK", "CAFFE_RANKS", "", "");
    return PlaceOnThisHost(Variable("CAFFE_JOB"), place.rank, place.size);
  }
  if (IsSet("TORCHELASTIC_RUN_ID") && IsSet("WORLD_SIZE")) return TorchPlace();
  if (IsSet("OMPI_COMM_WORLD_SIZE") || IsSet("MPI_LOCALNRANKS")) {
    RankPlace place = IsSet("OMPI_COMM_WORLD_SIZE")
                          ? ReadPlace("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                      "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE")
                          : ReadPlace("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
    place.has_mpi = true;
    return place;
  }
  if (CountIn("SLURM_STEP_NUM_TASKS", 1) > 1) return SlurmPlace();
  if (IsSet("WORLD_SIZE") && (IsSet("NCCL_COMM_ID") || IsSet("MASTER_ADDR"))) return TorchPlace();
  return std::nullopt;
}

RankPlace PlaceOnThisHost(const std::string& job, int rank, int size) {
  return {rank, size, rank, size, job, Variable("NCCL_COMM_ID")};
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

double RankTimeout() {
  constexpr double kDefaultSeconds = 300;
  const std::string text = Variable("CAFFE_RANK_TIMEOUT");
  if (text.empty()) return kDefaultSeconds;
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds >= 1) || !std::isfinite(seconds)) {
    throw RankError("the ranks' time-out is \"", text, "\"; give 1 or more seconds");
  }
  return seconds;
}

}  // namespace caffe::core
