#include "caffe/backend/cpu/loops/threads.hpp"

#include <omp.h>

#include <algorithm>
#include <optional>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace caffe::core::cpu {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero.
uint64_t FloatMode() { return _mm_getcsr(); }
void SetFloatMode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = uint64_t{1} << 24;  // FPCR's flush-to-zero.
uint64_t FloatMode() {
  uint64_t mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void SetFloatMode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t kFlushBits = 0;
uint64_t FloatMode() { return 0; }
void SetFloatMode(uint64_t) {}
#endif

// The bits that FlushDenormals turned on in this thread.
thread_local std::optional<uint64_t> added_flush_bits;

int Granted(int threads) {
  const bool serial = omp_in_parallel() != 0 || omp_get_max_active_levels() == 0;
  return serial ? 1 : std::min(threads, omp_get_thread_limit());
}

int AllThreads() { return Granted(omp_get_max_threads()); }

}  // namespace

// Either limit is some ten microseconds of work for one core.
int ThreadsForElements(int64_t elements) { return elements < 1 << 15 ? 1 : AllThreads(); }
int ThreadsForProducts(double products) { return products < 1 << 19 ? 1 : AllThreads(); }

TeamSize::TeamSize(int threads)
    : outer_threads_(omp_get_max_threads()), outer_dynamic_(omp_get_dynamic()) {
  omp_set_num_threads(Granted(threads));
  omp_set_dynamic(0);
}

TeamSize::~TeamSize() {
  omp_set_num_threads(outer_threads_);
  omp_set_dynamic(outer_dynamic_);
}

FlushDenormals::FlushDenormals() {
  // A thread that this region starts inherits its creator's mode, which is still unchanged then.
#pragma omp parallel
  {
    added_flush_bits = kFlushBits & ~FloatMode();
    SetFloatMode(FloatMode() | kFlushBits);
  }
  // LLVM's OpenMP puts this thread's mode back after a region, and gives it to the next one's team.
  SetFloatMode(FloatMode() | kFlushBits);
}

FlushDenormals::~FlushDenormals() {
  // Threads that started meanwhile, after oneDNN ran a smaller team, have inherited this one's
  // bits.
  const uint64_t inherited = added_flush_bits.value_or(0);
#pragma omp parallel
  {
    SetFloatMode(FloatMode() & ~added_flush_bits.value_or(inherited));
    added_flush_bits.reset();
  }
  SetFloatMode(FloatMode() & ~inherited);
}

FlushDenormalsHere::FlushDenormalsHere() : previous_(FloatMode()) {
  SetFloatMode(previous_ | kFlushBits);
}
FlushDenormalsHere::~FlushDenormalsHere() { SetFloatMode(previous_); }

}  // namespace caffe::core::cpu
