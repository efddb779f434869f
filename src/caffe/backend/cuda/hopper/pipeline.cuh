// The producer-consumer pipeline of the Hopper kernels. In each block, one producer thread loads
// tiles into a ring of stages in shared memory, and four consumer warps multiply them. Two blocks
// fit on a multiprocessor, so one's epilogue overlaps the other's products.
#pragma once

#include "caffe/backend/cuda/hopper/instructions.cuh"
#include "caffe/backend/cuda/hopper/staged_epilogue.cuh"
#include "caffe/backend/cuda/hopper/window_axis.hpp"

#ifndef __CUDACC_RTC__
#include "caffe/backend/cuda/hopper/operands.hpp"
#endif

namespace caffe::core::cuda::hopper {

inline constexpr int kConsumerThreads = 128;
inline constexpr int kBlockThreads = kConsumerThreads + 32;
inline constexpr int kBlocksAtOnce = 2;
inline constexpr int kBoxBytes = kBox * kBox * 2;

/// A tile is kLeft x kRight boxes. Shared memory holds the stages, kScratchBytes, and the barriers.
template <int kLeft, int kRight, int kScratchBytes>
class Pipeline {
 public:
  static constexpr int kStageBytes = (kLeft + kRight) * kBoxBytes;
  static constexpr int kStages = ((112 << 10) - kScratchBytes) / kStageBytes;
  static constexpr int kSharedBytes = kStages * (kStageBytes + 16) + kScratchBytes;
  using Tile = float[kLeft][kRight * 32];

  /// Every thread of the block makes one.
  __device__ Pipeline() {
    if (base() % 1024 != 0) __trap();  // The swizzle is a function of the address.
    if (threadIdx.x < kStages) {
      Full(threadIdx.x).Init(1);
      Empty(threadIdx.x).Init(kConsumerThreads / 32);
    }
    FenceForAsyncReaders();
    __syncthreads();
  }

  __device__ static float* scratch() {
    return reinterpret_cast<float*>(memory() + kStages * kStageBytes);
  }

  /// Calls `load(left, right, barrier)`, which must start to put `bytes` into the next stage.
  template <typename LoadBoxes>
  __device__ void Fill(LoadBoxes load, int bytes = kStageBytes) {
    Empty(stage_).Wait(parity_ ^ 1);
    Full(stage_).ArriveExpecting(bytes);
    load(left(), left() + kLeft * kBoxBytes, Full(stage_));
    Advance();
  }

  /// Waits for the next stage, which the warp may read until it frees it.
  __device__ int Take() {
    const int taken = stage_;
    Full(taken).Wait(parity_);
    Advance();
    return taken;
  }
  __device__ static const unsigned char* contents(int stage) {
    return memory() + stage * kStageBytes;
  }
  __device__ static void Free(int stage) {
    if (threadIdx.x % 32 == 0) Empty(stage).Arrive();
  }

  /// Sums the products of the next `steps` stages, at least one, and to `tile` if `adds`. `also(i,
  /// factor, accumulate)` may start more products with the i-th left box.
  template <typename T, Major kLeftMajor, Major kRightMajor, typename Also>
  __device__ void Multiply(Tile& tile, int steps, bool adds, Also also) {
    int before = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      Full(stage_).Wait(parity_);
      BeginProducts();
#pragma unroll
      for (int part = 0; part < kBox / 16; ++part) {
        const uint64_t right = Factor<kRightMajor>(left() + kLeft * kBoxBytes, part);
#pragma unroll
        for (int i = 0; i < kLeft; ++i) {
          const uint64_t factor = Factor<kLeftMajor>(left() + i * kBoxBytes, part);
          StartProduct<T, kLeftMajor, kRightMajor>(tile[i], factor, right, adds || step + part > 0);
          also(i, factor, adds || step + part > 0);
        }
      }
      CommitProducts();
      AwaitProducts<1>();
      if (step > 0) Free(before);
      before = stage_;
      Advance();
    }
    AwaitProducts<0>();
    Free(before);
#pragma unroll
    for (int i = 0; i < kLeft; ++i) Pin(tile[i]);
  }
  template <typename T, Major kLeftMajor, Major kRightMajor>
  __device__ void Multiply(Tile& tile, int steps, bool adds = false) {
    Multiply<T, kLeftMajor, kRightMajor>(tile, steps, adds, [](int, uint64_t, bool) {});
  }

 private:
  __device__ static unsigned char* memory() {
    extern __shared__ __align__(1024) unsigned char pipeline_memory[];
    return pipeline_memory;
  }
  __device__ static uint32_t base() { return SharedAddress(memory()); }
  __device__ static Barrier Full(int stage) {
    return {base() + kStages * kStageBytes + kScratchBytes + stage * 16};
  }
  __device__ static Barrier Empty(int stage) { return {Full(stage).address + 8}; }
  __device__ uint32_t left() const { return base() + stage_ * kStageBytes; }
  __device__ void Advance() {
    if (++stage_ < kStages) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  int stage_ = 0;
  uint32_t parity_ = 0;
};

/// The shuffle tells the compiler that the result is uniform across the warp.
__device__ inline bool IsProducerWarp() {
  return __shfl_sync(~0U, threadIdx.x, 0) >= kConsumerThreads;
}

__device__ inline void SyncConsumers() { SyncThreads(1, kConsumerThreads); }

/// Finds boxes in the image. A unit is one box of one tap's channels, within a group.
struct Windows {
#ifndef __CUDACC_RTC__
  explicit Windows(const Operands& operands)
      : flat(operands.flat()),
        across(operands.across),
        down(operands.down),
        columns(across.places),
        rows(down.places),
        taps_across(across.taps),
        depth(operands.channels / operands.groups),
        chunks(CeilDiv(depth, kBox)),
        units(operands.taps() * chunks.value()) {}
#endif

  /// The coordinates of the window at a place, and of the group's first channel.
  __device__ int4 Corner(int place, int group) const {
    if (flat) return {group * depth, place};
    const int column = columns.DivMod(place);
    const int row = rows.DivMod(place);
    return {group * depth, column * across.stride + across.lower, row * down.stride + down.lower,
            place};
  }

  __device__ void Load(uint32_t to, Barrier full, const CUtensorMap& map, int4 corner,
                       int unit) const {
    corner.x += chunks.DivMod(unit) * kBox;
    if (flat) return LoadBox(to, full, map, int2{corner.x, corner.y});
    const int tap_column = taps_across.DivMod(unit);
    LoadWindows(to, full, map, corner, tap_column * across.dilation, unit * down.dilation);
  }

  bool flat;
  WindowAxis across, down;
  Divisor columns, rows, taps_across;
  int depth;
  Divisor chunks;
  int units;
};

#ifndef __CUDACC_RTC__
/// Calls `use(T{})` with the C++ type of bf16 or fp16.
template <typename Use>
auto WithHalf(DType dtype, Use use) {
  return dtype == DType::kF16 ? use(__half{}) : use(__nv_bfloat16{});
}
#endif

}  // namespace caffe::core::cuda::hopper
