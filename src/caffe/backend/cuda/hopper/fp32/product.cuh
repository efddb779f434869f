// A block's products of fp32 on the tensor cores (tile_sum.cuh). Halves cannot hold terms that are
// far below their neighbours, nor infinities. If that shows in a block's results, it computes them
// all again with FMA.
#pragma once

#include "caffe/backend/cuda/hopper/fp32/tile_sum.cuh"
#include "caffe/backend/cuda/hopper/pipeline.cuh"

namespace caffe::core::cuda::hopper::fp32 {

template <typename Tile>
constexpr int ProductThreads(bool presplit) {
  return presplit ? 128 * (Tile::kGroups + 1) : 512;
}

/// Runs a block's tiles. One thread loads them, and the first warp groups multiply. Unless the
/// right factor comes as halves (kPresplit), a warp for each run splits it. A Job has
///
///     tiles(), steps()     how many tiles it has, and how many steps make one
///     Terms(step)          how many terms belong to the sum; the others meet zeros
///     Load(tile, next)     for each step calls next(step, load_left, load_right); both take the
///                          address and the barrier
///     LoadHalves(step, address, barrier), with kPresplit
///     kSparse              whether the right factor has rare large terms among zeros and tiny
///                          ones, so that results are often small. It is then lifted
///     Finisher(job)        with Begin(tile), Finish(tile, results) and End()
template <typename Tile, Major kLeftMajor, Major kRightMajor, bool kPresplit, typename Job>
class Block {
 public:
  __device__ explicit Block(const Job& job) : job_(job) {
    ring_.Init(1, 4 * Tile::kGroups);
    if (threadIdx.x < Tile::kStages) Split(threadIdx.x).Init(Tile::kRuns);
    FenceForAsyncReaders();
    __syncthreads();
  }

  __device__ void Run() {
    constexpr bool kWide = Tile::kGroups == 2;
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (warp < 4 * Tile::kGroups) {
      if constexpr (kPresplit || kWide) GrowRegisters<!kPresplit ? 192 : kWide ? 232 : 160>();
      if (AnyInBlock(MultiplyHalves())) MultiplyExactly();
    } else if (!kPresplit && warp < 4 * Tile::kGroups + Tile::kRuns) {
      if constexpr (kWide && !kPresplit) ShrinkRegisters<96>();
      SplitRight(warp - 4 * Tile::kGroups);
      AnyInBlock(false);
    } else {
      if constexpr (kPresplit || kWide) ShrinkRegisters<32>();
      const bool loads = threadIdx.x == kBlockSize - 32;
      if (loads) Load<kPresplit>();
      __syncwarp();
      if (AnyInBlock(false) && loads) Load</*kHalves=*/false>();
    }
  }

 private:
  using Sum = TileSum<Tile, kLeftMajor, kRightMajor>;
  static constexpr int kBlockSize = ProductThreads<Tile>(kPresplit);

  /// Small terms spoil sums only where there are many of them, so a few steps tell.
  static constexpr int kSampleEvery = 8;
  __device__ static bool Samples(int step) { return Job::kSparse && step % kSampleEvery == 0; }

  __device__ static bool AnyInBlock(bool mine) {
    int any;
    asm volatile(
        "{\n.reg .pred p;\nsetp.ne.b32 p, %1, 0;\nbarrier.red.or.pred p, 1, %2, p;\n"
        "selp.b32 %0, 1, 0, p;\n}"
        : "=r"(any)
        : "r"(int{mine}), "n"(kBlockSize)
        : "memory");
    return any != 0;
  }

  /// Completes when a stage's right factor has become halves.
  __device__ Barrier Split(int stage) const {
    return {ring_.barriers + Tile::kStages * 16 + stage * 8};
  }
  __device__ unsigned char* stage() const {
    return SwizzledMemory() + ring_.stage * Tile::kStageBytes;
  }
  __device__ void FreeStage() {
    __syncwarp();
    Free(ring_.empty());
    ring_.Advance();
  }

  template <bool kHalves>
  __device__ void Load() {
#pragma unroll 1
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      job_.Load(tile, [&](int step, auto load_left, auto load_right) {
        ring_.empty().Wait(ring_.parity ^ 1);
        ring_.full().ArriveExpecting(Tile::kLeftBytes +
                                     (kHalves ? Tile::kSplitBytes : Tile::kRightBytes));
        load_left(ring_.address(), ring_.full());
        if constexpr (kHalves) {
          job_.LoadHalves(step, ring_.address() + Tile::kLeftBytes, ring_.full());
        } else {
          load_right(ring_.address() + Tile::kLeftBytes, ring_.full());
        }
        ring_.Advance();
      });
    }
  }

  __device__ void SplitRight(int run) {
    const int column = run * kRun + RightColumns<kRightMajor>::column(), steps = job_.steps();
#pragma unroll 1
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      float largest = 0;
      bool flushed = !Job::kSparse;
#pragma unroll 1
      for (int step = 0; step < steps; ++step, ring_.Advance()) {
        const RightColumns<kRightMajor> right{stage() + Tile::kLeftBytes + run * kRunBytes};
        float terms[kBox];
        ring_.full().Wait(ring_.parity);
        right.Read(terms);
        const float old_unit = Scale(largest).unit;
        const Scale scale(largest = fmaxf(largest, LargestMagnitude<1>(terms)));
        if (Samples(step)) flushed |= __any_sync(~0U, scale.AnyBelow(0x1p-24F / kLift, terms));
        right.Write(terms, scale, Job::kSparse ? kLift : 1);
        auto& columns = Tile::ColumnsOf(stage());
        columns.units[column] = scale.unit;
        columns.ratios[column] = old_unit * scale.factor;
        columns.rescaled[run] = __any_sync(~0U, old_unit > 0 && old_unit != scale.unit);
        columns.flushed[run] = flushed;
        FenceForAsyncReaders();
        __syncwarp();
        Free(Split(ring_.stage));
      }
    }
  }

  /// Returns whether it has sampled a left term that loses bits.
  __device__ bool Step(Sum& sum, int step) const {
    typename Sum::Left left;
    ring_.full().Wait(ring_.parity);
    left.Read(stage());
    const bool lossy = Samples(step) && (left.scales[0].AnyBelow(0x1p-3F, left.terms[0]) |
                                         left.scales[1].AnyBelow(0x1p-3F, left.terms[1]));
    left.Split();
    if constexpr (!kPresplit) Split(ring_.stage).Wait(ring_.parity);
    sum.template Start<Job::kSparse>(left, stage());
    if constexpr (!kPresplit) sum.Rescale(Tile::ColumnsOf(stage()));
    sum.Drain(left);
    return lossy;
  }

  /// Returns whether any result is doubtful.
  __device__ bool MultiplyHalves() {
    typename Job::Finisher finisher(job_);
    bool doubtful = false;
    const int steps = job_.steps();
#pragma unroll 1
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      Sum sum;
      int lossy_steps = 0;
      finisher.Begin(tile);
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        lossy_steps += Step(sum, step);
        if (step + 1 < steps) FreeStage();
      }
      if (steps > 0) {
        const auto& columns = Tile::ColumnsOf(stage());
        const bool lossy = !Job::kSparse || 4 * kSampleEvery * lossy_steps > steps;
        const bool flushed =
            Job::kSparse && __any_sync(~0U, columns.flushed[threadIdx.x % Tile::kRuns]);
        doubtful |=
            sum.Finish(columns.units, lossy ? 0x1p-16F : 0x1p-16F / kLift, lossy || flushed);
        FreeStage();
      }
      finisher.Finish(tile, sum.results);
    }
    finisher.End();
    return doubtful;
  }

  __device__ void MultiplyExactly() {
    typename Job::Finisher finisher(job_);
#pragma unroll 1
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      Sum sum;
#pragma unroll 1
      for (int step = 0; step < job_.steps(); ++step) {
        ring_.full().Wait(ring_.parity);
        sum.AddExactly(stage(), job_.Terms(step));
        FreeStage();
      }
      finisher.Finish(tile, sum.results);
    }
    finisher.End();
  }

  const Job& job_;
  Ring ring_{SharedAddress(SwizzledMemory()),
             SharedAddress(SwizzledMemory()) + Tile::kStages* Tile::kStageBytes, Tile::kStages,
             Tile::kStageBytes};
};

}  // namespace caffe::core::cuda::hopper::fp32
