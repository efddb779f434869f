#include "caffe/device/openmp.hpp"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>

#include "caffe/device/cpus.hpp"

// Null with another BLAS.
extern "C" [[gnu::weak]] int openblas_get_num_threads();
extern "C" [[gnu::weak]] void openblas_set_num_threads(int);

namespace caffe::core {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

const int kCpusAtLoad = omp_get_num_procs();
const int kTeamSizeAtLoad = omp_get_max_threads();

/// Turns spinning off for a while. GCC's OpenMP reads its wait policy only when it is loaded, but
/// it spins for just 100 turns as long as it has more threads than CPUs (see GOMP_SPINCOUNT in its
/// manual). So this keeps an idle team that brings the count above that. LLVM's OpenMP needs no
/// help, as it yields while it spins.
class SpinBrake {
 public:
  /// It is never destroyed, because other threads may run nets while the process exits.
  static SpinBrake& Get() {
    static auto* const brake = new SpinBrake;
    return *brake;
  }

  /// Only spinning shows whether the CPUs are free again, so the brake lets go by itself: soon
  /// after a brief disturbance, and later each time that it is needed again at once.
  void Apply() {
    const std::lock_guard lock(mutex_);
    const Clock::time_point now = Clock::now();
    if (now < until_) return;
    hold_ = now < until_ + hold_ ? std::min<Clock::duration>(2 * hold_, 4s) : 100ms;
    until_ = now + hold_;
    idle_team_ =
        std::jthread(KeepIdleTeam, std::max(kCpusAtLoad - omp_get_max_threads(), 0) + 2, until_);
  }

  /// Ends the idle team, which a forked child would otherwise count for ever.
  void BeforeFork() {
    mutex_.lock();
    idle_team_ = {};
    until_ = {};
  }
  void AfterFork() { mutex_.unlock(); }

 private:
  static void KeepIdleTeam(const std::stop_token& stop, int size, Clock::time_point until) {
    omp_set_dynamic(0);
#pragma omp parallel num_threads(size)
    {
#pragma omp barrier
    }  // The team's threads last as long as this one.
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_until(lock, stop, until, [] { return false; });
  }

  std::mutex mutex_;
  Clock::time_point until_;
  Clock::duration hold_{};
  std::jthread idle_team_;
};

/// How long the calling thread has been runnable without a CPU. 0 if the kernel does not say.
std::chrono::nanoseconds RunQueueDelay() {
  int64_t running = 0;
  int64_t waiting = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> waiting;
  return std::chrono::nanoseconds(waiting);
}

/// A forked child has none of its parent's threads, and GCC's OpenMP would wait for them for ever.
/// So the forking thread's team is ended first; both processes start a new one when they need it.
void PrepareForForks() {
  // It is looked up because some wheels of PyTorch load a libgomp that is older than OpenMP 5.
  static const auto pause = reinterpret_cast<decltype(&omp_pause_resource_all)>(
      dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  pthread_atfork(
      [] {
        SpinBrake::Get().BeforeFork();
        if (pause != nullptr) pause(omp_pause_soft);
      },
      [] { SpinBrake::Get().AfterFork(); },
      [] {
        SpinBrake::Get().AfterFork();
        if (pause == nullptr) omp_set_max_active_levels(0);
      });
}

/// OpenBLAS has a team of its own, which follows the affinity mask but not the quota.
void FitBlasToQuota() {
  const std::optional<int> quota = CpuQuota();
  if (quota && openblas_set_num_threads != nullptr && *quota < openblas_get_num_threads() &&
      std::getenv("OPENBLAS_NUM_THREADS") == nullptr && std::getenv("OMP_NUM_THREADS") == nullptr) {
    openblas_set_num_threads(*quota);
  }
}

const bool kOpenMpPrepared = (PrepareForForks(), FitTeamToCpus(), FitBlasToQuota(), true);

}  // namespace

void FitTeamToCpus() {
  if (std::getenv("OMP_NUM_THREADS") != nullptr || omp_get_max_threads() != kTeamSizeAtLoad) return;
  const int cpus = std::min(omp_get_num_procs(), CpuQuota().value_or(kTeamSizeAtLoad));
  if (cpus < kTeamSizeAtLoad) omp_set_num_threads(cpus);
}

void AdaptSpinning() {
  struct Sample {
    Clock::time_point time;
    std::chrono::nanoseconds delay{};
  };
  thread_local Sample last;
  const Clock::time_point now = Clock::now();
  if (now - last.time < 15ms || omp_get_max_threads() == 1) return;
  const Sample before = std::exchange(last, {now, RunQueueDelay()});
  if (4 * (last.delay - before.delay) > now - before.time) SpinBrake::Get().Apply();
}

}  // namespace caffe::core
