#include "caffe/comm/communicator.hpp"

#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <numeric>

#include "caffe/comm/rendezvous.hpp"
#include "caffe/device/cpus.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core {
namespace {

/// The only rank of a job on the CPU, which needs no MPI.
class LoneCommunicator final : public Communicator {
 public:
  LoneCommunicator() : Communicator(0, 1, Device::kCpu) {}
  void StartSum(void*, size_t, DType) override {}
  void StartBroadcast(void*, size_t) override {}
  void Finish(Stream) override {}
};

/// Ranks on CPUs.
class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(const RankPlace& place)
      : Communicator(place.rank, place.size, Device::kCpu), rendezvous_(place, /*need_mpi=*/true) {
    ShareCpus(place);
    rendezvous_.UnlinkTable();
  }

  void StartSum(void* values, size_t count, DType dtype) override {
    rendezvous_.mpi()->StartSum(values, count, dtype);
  }
  void StartBroadcast(void* bytes, size_t count) override {
    rendezvous_.mpi()->StartBroadcast(bytes, count);
  }
  void Poll() override { rendezvous_.mpi()->Done(); }
  void Finish(Stream) override {
    rendezvous_.watchdog().During([&] { rendezvous_.mpi()->Wait(); });
  }

 private:
  /// OpenMP would give each rank a thread for every CPU that it may run on.
  void ShareCpus(const RankPlace& place) {
    // Where taskset confines several ranks to the same few CPUs, they share just those.
    std::string own(HOST_NAME_MAX + sizeof(cpu_set_t), '\0');
    sched_getaffinity(0, sizeof(cpu_set_t), reinterpret_cast<cpu_set_t*>(own.data()));
    gethostname(&own[sizeof(cpu_set_t)], HOST_NAME_MAX);
    const auto sharers = static_cast<int>(std::ranges::count(GatherTexts(own), own));
    const int threads = std::min(omp_get_num_procs() / sharers, CpusPerRank(place.local_size));
    if (std::getenv("OMP_NUM_THREADS") == nullptr) {
      omp_set_num_threads(std::max(threads, 1));
    }
  }

  Rendezvous rendezvous_;
};

}  // namespace

std::unique_ptr<Communicator> Communicator::Join(const RankPlace& place, Device device) {
  if (device == Device::kGpu) return JoinOverNccl(place);
  if (place.size == 1) return std::make_unique<LoneCommunicator>();
  return std::make_unique<MpiCommunicator>(place);
}

void Communicator::Sum(void* values, size_t count, DType dtype, Stream stream) {
  Follow(stream);
  StartSum(values, count, dtype);
  Finish(stream);
}

void Communicator::ExchangeOnHost(void* bytes, size_t count,
                                  const std::function<void(void*)>& start) {
  if (count == 0) return;
  const bool on_gpu = device_ == Device::kGpu;
  const Buffer staged = on_gpu ? Buffer(device_, count) : Buffer::Borrow(bytes, count);
  if (on_gpu) Upload(staged.data(), bytes, count);
  Watch([&] {
    Follow(kMainStream);
    start(staged.data());
    Finish(kMainStream);
  });
  if (on_gpu) Download(bytes, staged.data(), count);
}

void Communicator::SumOnHost(std::span<double> values) {
  ExchangeOnHost(values.data(), values.size_bytes(),
                 [&](void* staged) { StartSum(staged, values.size(), DType::kF64); });
}

std::string Communicator::BroadcastText(const std::string& text) {
  double length = rank_ == 0 ? static_cast<double>(text.size()) : 0;
  SumOnHost({&length, 1});
  std::string result = text;
  result.resize(static_cast<size_t>(length));
  ExchangeOnHost(result.data(), result.size(),
                 [&](void* staged) { StartBroadcast(staged, result.size()); });
  return result;
}

// Each rank adds its own part to zeros.
std::vector<std::string> Communicator::GatherTexts(const std::string& text) {
  std::vector<double> starts(size_ + 1);
  starts[rank_ + 1] = static_cast<double>(text.size());
  SumOnHost(starts);
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const auto start = [&](int rank) { return static_cast<size_t>(starts[rank]); };
  std::string all(start(size_), '\0');
  all.replace(start(rank_), text.size(), text);
  ExchangeOnHost(all.data(), all.size(),
                 [&](void* staged) { StartSum(staged, all.size(), DType::kU8); });
  std::vector<std::string> texts;
  texts.reserve(size_);
  for (int rank = 0; rank < size_; ++rank) {
    texts.push_back(all.substr(start(rank), start(rank + 1) - start(rank)));
  }
  return texts;
}

}  // namespace caffe::core
