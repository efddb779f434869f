// Products of fp32 on the tensor cores, as three of fp16 (halves.cuh). Tensor cores truncate as
// they add, so each 64 terms are summed by themselves, and then drained into ordinary fp32 sums.
//
// Halves cannot hold terms that are far below their neighbours, nor infinities. If that shows in a
// block's results, it computes them all again with FMA.
#pragma once

#include "caffe/backend/cuda/hopper/fp32/halves.cuh"
#include "caffe/backend/cuda/hopper/pipeline.cuh"

namespace caffe::core::cuda::hopper::fp32 {

inline constexpr int kProductThreads = 512;

/// The sizes of a tile with 64 or 128 columns. A stage holds the left factor, which has two boxes
/// for each warp group, then the right factor, and then its columns' units.
template <int kWidth>
struct Tiling {
  static constexpr int kColumns = kWidth, kGroups = kWidth == kBox ? 3 : 2, kRows = kGroups * kBox;
  static constexpr int kRuns = kColumns / kRun;
  static constexpr int kLeftBytes = 2 * kGroups * kRunBytes, kRightBytes = kRuns * kRunBytes;
  static constexpr int kSplitBytes = kRightBytes + kColumns * sizeof(float);
  static constexpr int kStages = 3, kStageBytes = kLeftBytes + kRightBytes + 1024;
  static constexpr int kSharedBytes = kStages * (kStageBytes + 24);
};

/// A thread's results: two neighbouring rows, and eight neighbouring columns of each run.
template <int kRuns>
struct Results {
  __device__ static int row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 * 2; }
  __device__ static int column(int run) { return run * kRun + threadIdx.x % 4 * 8; }

  float at[2][kRuns][8] = {};
};

/// The warp groups take turns at the tensor cores, so that the others meanwhile split and drain.
template <int kGroups>
struct Turns {
  static constexpr int kFirstBarrier = 2, kTwoGroups = 256;

  __device__ static int group() { return threadIdx.x / 128; }
  __device__ static void Await() { SyncThreads(kFirstBarrier + group(), kTwoGroups); }
  __device__ static void Pass() {
    const int next = group() + 1 < kGroups ? group() + 1 : 0;
    asm volatile("bar.arrive %0, %1;" ::"r"(kFirstBarrier + next), "n"(kTwoGroups) : "memory");
  }
};

/// One tile's sum, in a consumer's registers.
template <typename Tile, Major kLeftMajor, Major kRightMajor>
class TileSum {
 public:
  using Own = Results<Tile::kRuns>;

  /// `await_right` returns once the right factor is split.
  template <typename Await>
  __device__ void AddHalves(unsigned char* stage, Await await_right) {
    uint32_t high[4][4], low[4][4];
    float units[2];
    SplitLeft(stage, high, low, units);
    await_right();
    Turns<Tile::kGroups>::Await();
    const uint32_t right = SharedAddress(stage + Tile::kLeftBytes);
    float sums[Tile::kColumns / 2];
    BeginProducts();
    // The small products come first, while truncation costs them little.
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      StartProduct<__half, Major::kK>(sums, low[part], RightHalves(right, false, part), part > 0);
      StartProduct<__half, Major::kK>(sums, high[part], RightHalves(right, true, part));
    }
#pragma unroll
    for (int part = 0; part < 4; ++part)
      StartProduct<__half, Major::kK>(sums, high[part], RightHalves(right, false, part));
    CommitProducts();
    Turns<Tile::kGroups>::Pass();
    AwaitProducts<0>();
    Pin(sums);
    Drain(sums, units,
          reinterpret_cast<const float*>(stage + Tile::kLeftBytes + Tile::kRightBytes));
  }

  __device__ void AddExactly(unsigned char* stage, int terms) {
#pragma unroll 1
    for (int term = 0; term < terms; ++term) {
      const float left[2] = {LeftAt(stage, 0, term), LeftAt(stage, 1, term)};
#pragma unroll
      for (int run = 0; run < Tile::kRuns; ++run) {
        const RightColumns<kRightMajor> right{stage + Tile::kLeftBytes + run * kRunBytes};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float factor = right.Term(Own::column(0) + i, term);
#pragma unroll
          for (int h = 0; h < 2; ++h)
            results.at[h][run][i] = fmaf(left[h], factor, results.at[h][run][i]);
        }
      }
    }
  }

  /// Whether the warp's results cannot be trusted: a term is infinite, or so large that draining
  /// may overflow; or more results than chance explains are under 2^-16 of the largest terms'
  /// product. A 0 is exact unless a term has become 0.
  __device__ bool Doubtful() const {
    constexpr int kBeyondChance = 8;
    const bool flushed = __any_sync(~0U, least_unit_ < 0);
    float largest = fmaxf(row_units_[0], row_units_[1]);
#pragma unroll
    for (const float unit : column_units_) largest = fmaxf(largest, unit);
    int doubts = largest >= 0x1p90F ? kBeyondChance : 0;
#pragma unroll
    for (int at = 0; at < 8 * Tile::kRuns; ++at) {
      const int run = at / 8, i = at % 8;
      const float unit = __shfl_sync(~0U, column_units_[i % 4], (Own::column(run) + i) / 4);
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const float size = fabsf(results.at[h][run][i]);
        if (size < row_units_[h] * 0x1p13F * unit && (flushed || size > 0)) ++doubts;
      }
    }
    return __reduce_add_sync(~0U, doubts) >= kBeyondChance;
  }

  Own results;

 private:
  /// A warp group's two boxes part the terms if K-major, and else the rows.
  template <typename T = float>
  __device__ static T LeftAt(const unsigned char* stage, int h, int term) {
    constexpr int kSecondBox = Tile::kGroups * kRunBytes;
    const int row = Own::row() + h;
    if (kLeftMajor == Major::kK)
      return FloatAt<T>(stage + term / kRun * kSecondBox, row, term % kRun);
    return FloatAt<T>(stage + row / kRun % 2 * kSecondBox + row / kBox * kRunBytes, term,
                      row % kRun);
  }

  __device__ void SplitLeft(const unsigned char* stage, uint32_t (&high)[4][4],
                            uint32_t (&low)[4][4], float (&units)[2]) {
    float terms[2][16];
#pragma unroll
    for (int pair = 0; pair < 8; ++pair) {
      const int term = 8 * pair + threadIdx.x % 4 * 2;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if constexpr (kLeftMajor == Major::kK) {
          const auto along = LeftAt<float2>(stage, i, term);
          terms[i][2 * pair] = along.x, terms[i][2 * pair + 1] = along.y;
        } else {
          const auto down = LeftAt<float2>(stage, 0, term + i);
          terms[0][2 * pair + i] = down.x, terms[1][2 * pair + i] = down.y;
        }
      }
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const Scale scale = Scale::Of<4>(terms[h]);
      units[h] = fabsf(scale.unit);
      row_units_[h] = fmaxf(row_units_[h], units[h]);
      least_unit_ = fminf(least_unit_, scale.unit);
#pragma unroll
      for (int pair = 0; pair < 8; ++pair) {
        uint32_t &first = high[pair / 2][pair % 2 * 2 + h], &rest = low[pair / 2][pair % 2 * 2 + h];
        scale.Split(terms[h][2 * pair], terms[h][2 * pair + 1], first, rest);
        asm volatile("" : "+r"(first), "+r"(rest));  // Before the products' fence.
      }
    }
  }

  __device__ void Drain(const float (&sums)[Tile::kColumns / 2], const float (&row_units)[2],
                        const float* column_units) {
#pragma unroll
    for (int run = 0; run < Tile::kRuns; ++run) {
      const Pack<float, 8> units = Load<8>(column_units + Own::column(run));
#pragma unroll
      for (int at = 0; at < 16; ++at) {
        const int h = at / 2 % 2, i = at / 4 * 2 + at % 2;
        float& total = results.at[h][run][i];
        total = fmaf(sums[16 * run + at] * row_units[h], fabsf(units[i]), total);
      }
    }
    const Pack<float, 4> units = Load<4>(column_units + threadIdx.x * 4 % Tile::kColumns);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      column_units_[i] = fmaxf(column_units_[i], fabsf(units[i]));
      least_unit_ = fminf(least_unit_, units[i]);
    }
  }

  /// The largest so far, of this thread's rows and of the four columns from 4 * lane on.
  float row_units_[2] = {}, column_units_[4] = {};
  float least_unit_ = 0;
};

/// Runs a block's tiles: one thread loads them, a warp for each run splits the right factor, and
/// the first warp groups multiply. A Job has
///
///     tiles(), steps()             how many tiles it has, and how many stages make one
///     Terms(step)                  how many terms belong to the sum; the others meet zeros
///     presplit()                   whether the right factor can be loaded as halves, with its
///     units Load(tile, next)             for each step calls next(load), with load(stage, full,
///     presplit) Finisher(job)                with Begin(tile), Finish(tile, results) and End()
template <typename Tile, Major kLeftMajor, Major kRightMajor, typename Job>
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
      if constexpr (kWide) GrowRegisters<192>();
      if (warp / 4 == Tile::kGroups - 1) Turns<Tile::kGroups>::Pass();
      const bool doubtful = Multiply</*kExact=*/false>();
      if (warp / 4 == 0) Turns<Tile::kGroups>::Await();
      if (AnyInBlock(doubtful)) Multiply</*kExact=*/true>();
    } else if (warp < 4 * Tile::kGroups + Tile::kRuns) {
      if constexpr (kWide) ShrinkRegisters<96>();
      if (!job_.presplit()) SplitRight(warp - 4 * Tile::kGroups);
      AnyInBlock(false);
    } else {
      if constexpr (kWide) ShrinkRegisters<32>();
#pragma unroll 1
      for (int exact = 0; exact < 2; ++exact) {
        if (threadIdx.x == kProductThreads - 32) Load(job_.presplit() && exact == 0);
        __syncwarp();
        if (exact == 0 && !AnyInBlock(false)) break;
      }
    }
  }

 private:
  __device__ static bool AnyInBlock(bool mine) {
    int any;
    asm volatile(
        "{\n.reg .pred p;\nsetp.ne.b32 p, %1, 0;\nbarrier.red.or.pred p, 1, %2, p;\n"
        "selp.b32 %0, 1, 0, p;\n}"
        : "=r"(any)
        : "r"(int{mine}), "n"(kProductThreads)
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

  __device__ void Load(bool presplit) {
#pragma unroll 1
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      job_.Load(tile, [&](auto load) {
        ring_.empty().Wait(ring_.parity ^ 1);
        ring_.full().ArriveExpecting(Tile::kLeftBytes +
                                     (presplit ? Tile::kSplitBytes : Tile::kRightBytes));
        load(ring_.address(), ring_.full(), presplit);
        ring_.Advance();
      });
    }
  }

  __device__ void SplitRight(int run) {
#pragma unroll 1
    for (int left = job_.tiles() * job_.steps(); left > 0; --left, ring_.Advance()) {
      unsigned char* right = stage() + Tile::kLeftBytes;
      ring_.full().Wait(ring_.parity);
      RightColumns<kRightMajor>{right + run * kRunBytes}.Split(
          reinterpret_cast<float*>(right + Tile::kRightBytes) + run * kRun);
      FenceForAsyncReaders();
      __syncwarp();
      Free(Split(ring_.stage));
    }
  }

  /// Returns whether any result is doubtful.
  template <bool kExact>
  __device__ bool Multiply() {
    typename Job::Finisher finisher(job_);
    bool doubtful = false;
#pragma unroll 1
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      TileSum<Tile, kLeftMajor, kRightMajor> sum;
      finisher.Begin(tile);
#pragma unroll 1
      for (int step = 0, steps = job_.steps(); step < steps; ++step, ring_.Advance()) {
        ring_.full().Wait(ring_.parity);
        if constexpr (kExact) {
          sum.AddExactly(stage(), job_.Terms(step));
        } else {
          sum.AddHalves(stage(), [&] {
            if (!job_.presplit()) Split(ring_.stage).Wait(ring_.parity);
          });
        }
        __syncwarp();
        Free(ring_.empty());
      }
      if constexpr (!kExact) doubtful |= sum.Doubtful();
      finisher.Finish(tile, sum.results);
    }
    finisher.End();
    return doubtful;
  }

  const Job& job_;
  Ring ring_{SharedAddress(SwizzledMemory()),
             SharedAddress(SwizzledMemory()) + Tile::kStages* Tile::kStageBytes, Tile::kStages,
             Tile::kStageBytes};
};

}  // namespace caffe::core::cuda::hopper::fp32
