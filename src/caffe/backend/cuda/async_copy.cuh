// Copies from global to shared memory that a block waits for only later.
#pragma once

#include "caffe/backend/cuda/mma.cuh"

namespace caffe::core::cuda {

/// Starts to copy V elements to shared memory, or zeros if `offset` is negative.
/// kPastL1 is for 16 bytes that the block reads only once.
template <int V, bool kPastL1 = false, typename T>
__device__ void StartCopy(T* to, const T* from, int offset) {
#if __CUDA_ARCH__ >= 800
  if constexpr (V * sizeof(T) >= 4) {
    constexpr int kBytes = V * sizeof(T);
    if constexpr (kPastL1) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(to)),
                   "l"(from + max(offset, 0)), "r"(offset >= 0 ? kBytes : 0));
      return;
    }
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(SharedAddress(to)),
                 "l"(from + max(offset, 0)), "n"(kBytes), "r"(offset >= 0 ? kBytes : 0));
    return;
  }
#endif
  *reinterpret_cast<Pack<T, V>*>(to) = LoadIf<V>(offset >= 0, from + offset);
}

__device__ inline void CommitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

/// Waits until all but the last `kPending` groups of the whole block's copies are done.
template <int kPending>
__device__ void AwaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
  __syncthreads();
}

}  // namespace caffe::core::cuda
