// An int8 convolution on wgmma. One thread loads tiles through the TMA, and four warps multiply and
// finish them. Several blocks share a multiprocessor, so one's epilogue overlaps others' products.
#pragma once

#include "caffe/backend/cuda/hopper/ring.cuh"
#include "caffe/backend/cuda/int8/tile.cuh"

namespace caffe::core::cuda::int8 {

/// For the largest tiles the producer occupies a whole warp group, whose registers go to the sums.
constexpr int HopperThreads(int blocks_at_once) {
  return kTileThreads + (blocks_at_once == 2 ? 128 : 32);
}

struct ProductMaps {
  CUtensorMap image, filters;
};

template <int kLeft, int kColumns, int kRun, typename Finish>
class HopperBlock {
 public:
  __device__ HopperBlock(const ProductShape& shape, const Finish& finisher)
      : shape_(shape), tile_(shape, finisher) {
    ring_.Init(1, kTileThreads / 32);
    hopper::FenceForAsyncReaders();
    __syncthreads();
  }

  /// With few pixels, the time would go into waiting for the weights.
  __device__ void PrefetchFilters(const ProductMaps& maps) const {
    for (int unit = 0; tile_.team == 0 && unit < shape_.units; ++unit)
      hopper::PrefetchBox(maps.filters, FiltersAt(unit));
  }

  /// From the last pixels on, which the previous kernel has left in the L2 cache.
  __device__ void Load(const ProductMaps& maps) {
    for (int tile = shape_.row_tiles - 1 - tile_.team; tile >= 0; tile -= shape_.teams) {
      const int3 corner = shape_.Corner(tile * Sums::kRows);
#pragma unroll 1
      for (int unit = 0; unit < shape_.units; ++unit, ring_.Advance()) {
        const int4 filters = FiltersAt(unit);
        const int channel = tile_.group * shape_.depth + filters.x;
        ring_.empty().Wait(ring_.parity ^ 1);
        ring_.full().ArriveExpecting(kStageBytes);
        if (shape_.flat) {
          hopper::LoadBox(ring_.address(), ring_.full(), maps.image,
                          int2{channel, tile * Sums::kRows});
        } else {
          int down = filters.y;
          const int across = shape_.taps_across.DivMod(down);
          hopper::LoadWindows(ring_.address(), ring_.full(), maps.image,
                              {channel, corner.x, corner.y, corner.z},
                              across * shape_.across.dilation, down * shape_.down.dilation);
        }
        hopper::LoadBox(ring_.address() + Sums::kRows * kRun, ring_.full(), maps.filters, filters);
      }
    }
  }

  __device__ void Compute() {
    auto& terms = *reinterpret_cast<typename Sums::Terms*>(hopper::SwizzledMemory() +
                                                           shape_.stages * (kStageBytes + 16));
    tile_.SetTerms(terms);
    hopper::SyncThreads(1, kTileThreads);
#pragma unroll 1
    for (int tile = shape_.row_tiles - 1 - tile_.team; tile >= 0; tile -= shape_.teams) {
      tile_.Begin(tile * Sums::kRows);
      Multiply();
      tile_.End(terms);
    }
  }

 private:
  using Sums = Tile<kLeft, kColumns, Finish>;
  static constexpr int kStageBytes = (Sums::kRows + kColumns) * kRun;

  __device__ int4 FiltersAt(int unit) const {
    const int byte = shape_.runs.DivMod(unit) * kRun;
    return {byte, unit, tile_.within, tile_.group};
  }

  __device__ void Multiply() {
    hopper::Barrier before{};
#pragma unroll 1
    for (int unit = 0; unit < shape_.units; ++unit, ring_.Advance()) {
      ring_.full().Wait(ring_.parity);
      hopper::BeginProducts();
#pragma unroll
      for (int at = 0; at < kLeft * kRun / 32; ++at) {
        const int i = at % kLeft, part = at / kLeft;
        const auto factor = [&](int row) {
          return hopper::Factor<Major::kK, kRun / 2>(ring_.address() + row * kRun, part);
        };
        hopper::StartProduct(tile_.sums[i], factor(64 * i), factor(Sums::kRows), unit + part > 0);
      }
      hopper::CommitProducts();
      hopper::AwaitProducts<1>();
      if (unit > 0) hopper::Free(before);
      before = ring_.empty();
    }
    hopper::AwaitProducts<0>();
    hopper::Free(before);
#pragma unroll
    for (int at = 0; at < kLeft * kColumns / 2; ++at)
      asm volatile("" : "+r"(tile_.sums[at % kLeft][at / kLeft])::"memory");
  }

  const ProductShape& shape_;
  Sums tile_;
  hopper::Ring ring_{SharedAddress(hopper::SwizzledMemory()),
                     SharedAddress(hopper::SwizzledMemory()) + shape_.stages* kStageBytes,
                     shape_.stages, kStageBytes};
};

template <int kLeft, int kColumns, int kRun, int kBlocksAtOnce, typename Finish>
__global__ void __launch_bounds__(HopperThreads(kBlocksAtOnce), kBlocksAtOnce)
    HopperKernel(DependentLaunch dependency, const __grid_constant__ ProductMaps maps,
                 const __grid_constant__ ProductShape shape,
                 const __grid_constant__ Finish finisher) {
  HopperBlock<kLeft, kColumns, kRun, Finish> block(shape, finisher);
  const bool few = shape.teams == shape.row_tiles;
  if (threadIdx.x == kTileThreads) {
    hopper::PrefetchMap(maps.image);
    hopper::PrefetchMap(maps.filters);
    if (few) block.PrefetchFilters(maps);
  }
  dependency.Wait();
  if (few) dependency.Trigger();
  if (__shfl_sync(~0U, threadIdx.x, 0) < kTileThreads) {
    if constexpr (kBlocksAtOnce == 2) hopper::GrowRegisters<224>();
    block.Compute();
  } else {
    if constexpr (kBlocksAtOnce == 2) hopper::ShrinkRegisters<32>();
    if (threadIdx.x == kTileThreads) block.Load(maps);
  }
}

}  // namespace caffe::core::cuda::int8
