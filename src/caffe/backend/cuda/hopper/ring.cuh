#pragma once

#include "caffe/backend/cuda/hopper/instructions.cuh"

namespace caffe::core::cuda::hopper {

/// One thread's position in a ring of stages in shared memory, which the TMA fills.
struct Ring {
  __device__ uint32_t address() const { return memory + stage * bytes; }
  __device__ Barrier full() const { return {barriers + stage * 16}; }
  __device__ Barrier empty() const { return {barriers + stage * 16 + 8}; }
  __device__ void Advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= flips;
  }

  /// Every thread of the block calls this, with the numbers of warps that fill and free a stage.
  __device__ void Init(int writers, int readers) const {
    if (memory % 1024 != 0) __trap();
    Ring each = *this;
    for (each.stage = threadIdx.x; each.stage < stages; each.stage += blockDim.x) {
      each.full().Init(writers);
      each.empty().Init(readers);
    }
  }

  uint32_t memory, barriers;
  int stages, bytes;
  /// 0 for a ring that is filled once and read over and over.
  uint32_t flips = 1;
  int stage = 0;
  uint32_t parity = 0;
};

/// A warp tells the producer that it has read a stage.
__device__ inline void Free(Barrier empty) {
  if (threadIdx.x % 32 == 0) empty.Arrive();
}

/// The block's dynamic shared memory, aligned for the swizzle, which is a function of the address.
__device__ inline unsigned char* SwizzledMemory() {
  extern __shared__ __align__(1024) unsigned char swizzled_memory[];
  return swizzled_memory;
}

/// Where the TMA puts the 16 bytes at `address` of a box with rows of kRowBytes.
template <int kRowBytes>
__device__ uint32_t Swizzled(uint32_t address) {
  return address ^ (address >> 3 & (kRowBytes - 16));
}

}  // namespace caffe::core::cuda::hopper
