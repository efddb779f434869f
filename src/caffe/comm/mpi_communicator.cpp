// Ranks on CPUs.
#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "caffe/comm/communicator.hpp"
#include "caffe/comm/rendezvous.hpp"

namespace caffe::core {
namespace {

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(const RankPlace& place)
      : Communicator(place.rank, place.size, Device::kCpu), meeting_(place, /*need_mpi=*/true) {
    ShareCores();
    meeting_.Close();
  }

  void StartSum(void* values, size_t count, DType dtype) override {
    meeting_.mpi()->StartSum(values, count, dtype);
  }
  void StartBroadcast(void* bytes, size_t count) override {
    meeting_.mpi()->StartBroadcast(bytes, count);
  }
  void Poll() override { meeting_.mpi()->Done(); }
  void Finish(Stream) override {
    meeting_.watchdog().During([&] { meeting_.mpi()->Wait(); });
  }

 private:
  /// OpenMP would give each rank a thread for every core that it may run on.
  void ShareCores() {
    struct {
      char host[HOST_NAME_MAX + 1];
      cpu_set_t cores;
    } own;
    std::fill_n(reinterpret_cast<char*>(&own), sizeof(own), 0);
    gethostname(own.host, HOST_NAME_MAX);
    sched_getaffinity(0, sizeof(own.cores), &own.cores);
    const std::string text(reinterpret_cast<const char*>(&own), sizeof(own));
    const auto sharers = static_cast<int>(std::ranges::count(GatherTexts(text), text));
    if (sharers > 1 && std::getenv("OMP_NUM_THREADS") == nullptr) {
      omp_set_num_threads(std::max(1, omp_get_num_procs() / sharers));
    }
  }

  Meeting meeting_;
};

}  // namespace

std::unique_ptr<Communicator> JoinOverMpi(const RankPlace& place) {
  return std::make_unique<MpiCommunicator>(place);
}

}  // namespace caffe::core
