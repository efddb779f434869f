// Ranks on CPUs.
#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "caffe/comm/communicator.hpp"
#include "caffe/comm/rendezvous.hpp"
#include "caffe/device/cpus.hpp"

namespace caffe::core {
namespace {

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

std::unique_ptr<Communicator> JoinOverMpi(const RankPlace& place) {
  return std::make_unique<MpiCommunicator>(place);
}

}  // namespace caffe::core
