// How many threads a kernel uses, and in what state.
#pragma once

#include <cstdint>

namespace caffe::core::cpu {

/// The threads worth using for a kernel that reads or writes this many elements: one, or all.
/// Nothing lies between, because GCC's OpenMP ends and restarts threads when a team's size changes.
int ThreadsForElements(int64_t elements);
/// The threads worth using for a kernel of this many multiply-adds: one, or all.
int ThreadsForProducts(double products);

/// While it lives, this thread's parallel regions have exactly omp_get_max_threads() members, which
/// oneDNN relies on. That is `threads`, or fewer where OpenMP cannot grant so many: under
/// OMP_THREAD_LIMIT, or inside another parallel region. OMP_DYNAMIC is off meanwhile.
class TeamSize {
 public:
  explicit TeamSize(int threads);
  TeamSize(const TeamSize&) = delete;
  TeamSize& operator=(const TeamSize&) = delete;
  ~TeamSize();

 private:
  int outer_threads_;
  int outer_dynamic_;
};

/// While it lives, this thread and its OpenMP team treat denormal numbers as zeros. Training
/// produces them (vanishing gradients, decayed weights), and on many processors each product with
/// one costs a hundred cycles. The threads are shared with the host program, so their modes are
/// restored afterwards. It does not nest.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();
};

/// Flushes denormals in the calling thread alone, for use inside a parallel region.
class FlushDenormalsHere {
 public:
  FlushDenormalsHere();
  FlushDenormalsHere(const FlushDenormalsHere&) = delete;
  FlushDenormalsHere& operator=(const FlushDenormalsHere&) = delete;
  ~FlushDenormalsHere();

 private:
  uint64_t previous_;
};

}  // namespace caffe::core::cpu
