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
///     kSparse              whether results are often exactly 0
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
      if (loads) kPresplit ? LoadAhead() : LoadFloats();
      __syncwarp();
      if (AnyInBlock(false) && loads) LoadFloats();
    }
  }

 private:
  using Sum = TileSum<Tile, kLeftMajor, kRightMajor>;
  static constexpr int kBlockSize = ProductThreads<Tile>(kPresplit);

  /// Flushing makes a sum 0 only if it takes all of its terms, so a few steps tell.
  __device__ static bool LooksForFlushes(int step) { return Job::kSparse && step % 8 == 0; }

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
  __device__ void Expect(int bytes) const {
    ring_.empty().Wait(ring_.parity ^ 1);
    ring_.full().ArriveExpecting(bytes);
  }
  __device__ void FreeStage() {
    __syncwarp();
    Free(ring_.empty());
    ring_.Advance();
  }

  __device__ void LoadFloats() {
#pragma unroll 1
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      job_.Load(tile, [&](int /*step*/, auto load_left, auto load_right) {
        Expect(Tile::kLeftBytes + Tile::kRightBytes);
        load_left(ring_.address(), ring_.full());
        load_right(ring_.address() + Tile::kLeftBytes, ring_.full());
        ring_.Advance();
      });
    }
  }

  /// A stage gets one step's halves, and the left factor of the next.
  __device__ void LoadAhead() {
    if constexpr (kPresplit) {
      int before = -1;
      const auto fill = [&](int left_bytes) {
        Expect(left_bytes + (before >= 0 ? Tile::kSplitBytes : 0));
        if (before >= 0) job_.LoadHalves(before, ring_.address() + Tile::kLeftBytes, ring_.full());
      };
#pragma unroll 1
      for (int tile = 0; tile < job_.tiles(); ++tile) {
        job_.Load(tile, [&](int step, auto load_left, auto /*load_right*/) {
          fill(Tile::kLeftBytes);
          load_left(ring_.address(), ring_.full());
          ring_.Advance();
          before = step;
        });
      }
      fill(0);
      ring_.Advance();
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
        if (LooksForFlushes(step)) flushed |= __any_sync(~0U, scale.Flushes(terms));
        right.Write(terms, scale);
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

  /// Splits the next step's left factor while this one's products run. Only the first wait can
  /// block; the others' branches keep ptxas from moving the splitting behind the products.
  __device__ void StepAhead(Sum& sum, typename Sum::Left& left) const {
    typename Sum::Left next;
    ring_.full().Wait(ring_.parity);
#pragma unroll
    for (int third = 0; third < 3; ++third) {
      sum.Start(third, left, stage());
      third == 0 ? next.Read(stage()) : next.Split(third - 1);
      ring_.full().Wait(ring_.parity);
    }
    sum.Drain(left);
    left.Take(next);
  }

  /// Returns whether a term was flushed.
  __device__ bool Step(Sum& sum, int step) const {
    typename Sum::Left left;
    ring_.full().Wait(ring_.parity);
    left.Read(stage());
    const bool flushed = LooksForFlushes(step) && (left.scales[0].Flushes(left.terms[0]) |
                                                   left.scales[1].Flushes(left.terms[1]));
    left.Split(0);
    left.Split(1);
    Split(ring_.stage).Wait(ring_.parity);
#pragma unroll
    for (int third = 0; third < 3; ++third) sum.Start(third, left, stage());
    sum.Rescale(Tile::ColumnsOf(stage()));
    sum.Drain(left);
    return flushed;
  }

  /// Returns whether any result is doubtful.
  __device__ bool MultiplyHalves() {
    typename Job::Finisher finisher(job_);
    typename Sum::Left ahead;
    if constexpr (kPresplit) {
      ring_.full().Wait(ring_.parity);
      ahead.Read(stage());
      ahead.Split(0);
      ahead.Split(1);
      FreeStage();
    }
    bool doubtful = false;
    const int steps = job_.steps();
#pragma unroll 1
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      Sum sum;
      bool flushed = !Job::kSparse;
      finisher.Begin(tile);
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        if constexpr (kPresplit) {
          StepAhead(sum, ahead);
        } else {
          flushed |= Step(sum, step);
        }
        if (step + 1 < steps) FreeStage();
      }
      if (steps > 0) {
        const auto& columns = Tile::ColumnsOf(stage());
        if (Job::kSparse)
          flushed = __any_sync(~0U, flushed || columns.flushed[threadIdx.x % Tile::kRuns]);
        doubtful |= sum.Finish(columns.units, flushed);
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
