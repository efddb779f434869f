// A tile of a product of fp32, as three products of fp16 (halves.cuh). Tensor cores truncate as
// they add, so each step's 64 terms are summed by themselves, and drained into ordinary fp32 sums.
#pragma once

#include "caffe/backend/cuda/hopper/fp32/halves.cuh"

namespace caffe::core::cuda::hopper::fp32 {

/// The sizes of a tile with 64 or 128 columns. A stage holds the left factor, which has two boxes
/// for each warp group, then the right factor, and then its Columns.
template <int kWidth>
struct Tiling {
  static constexpr int kColumns = kWidth, kGroups = kWidth == kBox ? 3 : 2, kRows = kGroups * kBox;
  static constexpr int kRuns = kColumns / kRun;

  /// A column's unit follows its largest term so far, or over all steps if it was split beforehand.
  struct Columns {
    float units[kColumns];
    /// From the last step's units to these.
    float ratios[kColumns];
    /// For each run, whether any ratio is not 1, and whether a term has been flushed.
    int rescaled[4], flushed[4];
  };

  static constexpr int kLeftBytes = 2 * kGroups * kRunBytes, kRightBytes = kRuns * kRunBytes;
  /// The right factor with its units.
  static constexpr int kSplitBytes = kRightBytes + kColumns * sizeof(float);
  static constexpr int kStages = 3, kStageBytes = kLeftBytes + kRightBytes + 2048;
  static constexpr int kSharedBytes = kStages * (kStageBytes + 24);

  __device__ static Columns& ColumnsOf(unsigned char* stage) {
    return *reinterpret_cast<Columns*>(stage + kLeftBytes + kRightBytes);
  }
};

/// A thread's results: two neighbouring rows, and eight neighbouring columns of each run.
template <int kRuns>
struct Results {
  __device__ static int row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 * 2; }
  __device__ static int column(int run) { return run * kRun + threadIdx.x % 4 * 8; }

  /// Calls `visit(result, h, value)`, with the value that its column has in `by_column`.
  template <typename Visit>
  __device__ void ForRun(int run, const float* by_column, Visit visit) {
    const Pack<float, 8> values = Load<8>(by_column + column(run));
#pragma unroll
    for (int i = 0; i < 16; ++i) visit(at[i % 2][run][i / 2], i % 2, values[i / 2]);
  }

  float at[2][kRuns][8] = {};
};

/// A thread's share of one step's left factor. Each row has a unit for that step alone.
template <typename Tile, Major kMajor>
struct LeftRows {
  /// A warp group's two boxes part the terms if K-major, and else the rows.
  template <typename T = float>
  __device__ static T At(const unsigned char* stage, int h, int term) {
    constexpr int kSecondBox = Tile::kGroups * kRunBytes;
    const int row = Results<Tile::kRuns>::row() + h;
    if (kMajor == Major::kK) return FloatAt<T>(stage + term / kRun * kSecondBox, row, term % kRun);
    return FloatAt<T>(stage + row / kRun % 2 * kSecondBox + row / kBox * kRunBytes, term,
                      row % kRun);
  }

  __device__ void Read(const unsigned char* stage) {
#pragma unroll
    for (int at = 0; at < 16; ++at) {
      const int pair = at / 2, i = at % 2, term = 8 * pair + threadIdx.x % 4 * 2;
      if constexpr (kMajor == Major::kK) {
        const auto along = At<float2>(stage, i, term);
        terms[i][2 * pair] = along.x, terms[i][2 * pair + 1] = along.y;
      } else {
        const auto down = At<float2>(stage, 0, term + i);
        terms[0][at] = down.x, terms[1][at] = down.y;
      }
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) scales[h] = Scale(LargestMagnitude<4>(terms[h]));
  }

  __device__ void Split() {
#pragma unroll
    for (int at = 0; at < 16; ++at) {
      const int h = at / 8, pair = at % 8;
      uint32_t &first = high[pair / 2][pair % 2 * 2 + h], &rest = low[pair / 2][pair % 2 * 2 + h];
      scales[h].Split(terms[h][2 * pair], terms[h][2 * pair + 1], first, rest);
      asm volatile("" : "+r"(first), "+r"(rest));  // Keeps this before the products.
    }
  }

  float terms[2][16];
  Scale scales[2];
  uint32_t high[4][4], low[4][4];
};

template <typename Tile, Major kLeftMajor, Major kRightMajor>
class TileSum {
 public:
  using Left = LeftRows<Tile, kLeftMajor>;

  /// The small products come first, while truncation costs them little.
  template <bool kLifted>
  __device__ void Start(const Left& left, const unsigned char* stage) {
    const uint32_t right = SharedAddress(stage + Tile::kLeftBytes);
    uint32_t lowered[4][4];
#pragma unroll
    for (int at = 0; at < 16; ++at) {
      uint32_t& pair = lowered[at / 4][at % 4] = left.high[at / 4][at % 4];
      constexpr uint32_t kOneOverLift = 0x10001000;
      if constexpr (kLifted) asm volatile("mul.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(kOneOverLift));
    }
    const uint32_t(*const thirds[])[4] = {left.low, lowered, left.high};
    BeginProducts();
#pragma unroll
    for (int at = 0; at < 12; ++at) {
      const int third = at / 4, part = at % 4;
      StartProduct<__half, Major::kK>(step_, thirds[third][part],
                                      RightHalves(right, third == 1, part), at > 0);
    }
    CommitProducts();
  }

  /// Until Finish, the results are in their columns' units.
  __device__ void Rescale(const typename Tile::Columns& columns) {
    const Pack<int, 4> rescaled = Load<4>(columns.rescaled);
#pragma unroll
    for (int run = 0; run < Tile::kRuns; ++run) {
      if (rescaled.at[run] == 0) continue;
      results.ForRun(run, columns.ratios, [](float& result, int, float ratio) { result *= ratio; });
    }
  }

  __device__ void Drain(const Left& left) {
    AwaitProducts<0>();
    Pin(step_);
#pragma unroll
    for (int at = 0; at < 16 * Tile::kRuns; ++at) {
      const int h = at / 2 % 2;
      float& total = results.at[h][at / 16][at % 16 / 4 * 2 + at % 2];
      total = fmaf(step_[at], left.scales[h].unit, total);
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) row_units_[h] = fmaxf(row_units_[h], left.scales[h].unit);
  }

  /// Returns whether the warp's results cannot be trusted: a term is infinite, or so large that
  /// draining may overflow; or more results than chance explains are under that `share` of the
  /// largest terms' product. A 0 counts as such only if terms may have been `flushed`.
  __device__ bool Finish(const float* column_units, float share, bool flushed) {
    constexpr int kBeyondChance = 8;
    const float bounds[2] = {row_units_[0] * (0x1p29F * share), row_units_[1] * (0x1p29F * share)};
    float least[2] = {bounds[0], bounds[1]}, largest = fmaxf(row_units_[0], row_units_[1]);
#pragma unroll
    for (int at = 0; at < 16 * Tile::kRuns; ++at)
      least[at % 2] = fminf(least[at % 2], fabsf(results.at[at % 2][at / 16][at % 16 / 2]));
    int doubts = 0;
#pragma unroll
    for (int run = 0; run < Tile::kRuns; ++run) {
      if (least[0] < bounds[0] || least[1] < bounds[1]) {
        results.ForRun(run, column_units, [&](float& result, int h, float unit) {
          if (fabsf(result) < bounds[h] && unit > 0 && (flushed || result != 0)) ++doubts;
        });
      }
      results.ForRun(run, column_units, [](float& result, int, float unit) { result *= unit; });
      largest = fmaxf(largest, column_units[run * kRun + threadIdx.x % 32]);
    }
    return __reduce_add_sync(~0U, largest < 0x1p75F ? doubts : kBeyondChance) >= kBeyondChance;
  }

  /// A step with FMA, from floats.
  __device__ void AddExactly(unsigned char* stage, int terms) {
#pragma unroll 1
    for (int term = 0; term < terms; ++term) {
      const float left[2] = {Left::At(stage, 0, term), Left::At(stage, 1, term)};
#pragma unroll
      for (int at = 0; at < 8 * Tile::kRuns; ++at) {
        const int run = at / 8, i = at % 8;
        const RightColumns<kRightMajor> right{stage + Tile::kLeftBytes + run * kRunBytes};
        const float factor = right.Term(results.column(0) + i, term);
#pragma unroll
        for (int h = 0; h < 2; ++h)
          results.at[h][run][i] = fmaf(left[h], factor, results.at[h][run][i]);
      }
    }
  }

  Results<Tile::kRuns> results;

 private:
  float step_[Tile::kColumns / 2];
  /// The largest so far.
  float row_units_[2] = {};
};

}  // namespace caffe::core::cuda::hopper::fp32
