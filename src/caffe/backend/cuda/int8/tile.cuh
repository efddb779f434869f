// A tile of an int8 convolution's sums in the registers of four warps, and its epilogue.
#pragma once

#include "caffe/backend/cuda/hopper/window_axis.hpp"
#include "caffe/backend/cuda/int8/requantize.cuh"

namespace caffe::core::cuda::int8 {

inline constexpr int kTileThreads = 128;
/// Results in smaller packs than this are written a row at a time, through so many sums in shared
/// memory.
inline constexpr int kLeastPack = 4, kStagedPitch = 68,
                     kStagedSums = kTileThreads / 4 * kStagedPitch;

/// The ways in which the padding can cut taps off a window along one axis. See Filters.
struct CutTaps {
  __device__ int Index(const hopper::WindowAxis& axis, int first) const {
    const auto taps = [&](int pixels) {
      return min(dilation.Divide(max(pixels, 0) + dilation.value() - 1), count - 1);
    };
    return taps(-first) * count + taps(first + (axis.taps - 1) * axis.dilation + 1 - axis.size);
  }

  Divisor dilation;
  int count;
};

/// The implicit matrix product. A unit is one run of one tap's channels.
struct ProductShape {
  hopper::WindowAxis across, down;
  Divisor columns, rows, taps_across;
  /// A group's bytes for each tap, and how far apart the image's pixels and rows are.
  int depth, pixel_pitch, row_pitch;
  /// `filters` counts a group's packed ones.
  int places, results, group_results, filters;
  bool flat;
  CutTaps cuts_across, cuts_down;

  /// A block's number is (team, group, tile of the group's channels).
  Divisor runs, group_tiles, groups;
  int units, teams, row_tiles, stages;

  /// The column, row and image of the first tap of a place's window.
  __device__ int3 Corner(int place) const {
    const int column = columns.DivMod(place), row = rows.DivMod(place);
    return {column * across.stride + across.lower, row * down.stride + down.lower, place};
  }
  __device__ bool Inside(int x, int y) const {
    return static_cast<unsigned>(x) < across.size && static_cast<unsigned>(y) < down.size;
  }
};

/// The pixels of a gathered image are `steps` apart in x, from `corner` on. Each holds a patch for
/// each group.
struct Gather {
  Divisor packs, groups, columns, rows;
  Divisor inputs, patch_width;
  int patch_height, width, height;
  int2 steps, corner;
  /// How far apart x's images, channels and pixels are.
  int3 pitches;
  unsigned count;
  uint32_t zero_point;
};

/// Adds a product of 16 rows of codes and 8 columns of weights, with 32 terms.
__device__ inline void AddCodes(int* sums, const uint32_t (&left)[4], const uint32_t* right) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

/// kLeft times 64 places, by kColumns channels. Filters are packed in such an order that a thread
/// has kOwn neighbouring channels of each span.
template <int kLeft, int kColumns, typename Finish>
class Tile {
 public:
  static constexpr int kRows = 64 * kLeft, kSpan = Finish::kSpan, kOwn = kSpan / 4;
  static constexpr int kSpans = kColumns / kSpan, V = Finish::kPack < kOwn ? Finish::kPack : kOwn;

  struct Terms {
    float factors[kColumns], offsets[kColumns];
    int starts[kColumns];
    int staged[V < kLeastPack ? kStagedSums : 4];
  };

  __device__ Tile(const ProductShape& shape, const Finish& finisher)
      : team(blockIdx.x), shape_(shape), finisher_(finisher) {
    within = shape.group_tiles.DivMod(team) * kColumns;
    group = shape.groups.DivMod(team);
  }

  /// A barrier must follow.
  __device__ void SetTerms(Terms& terms) const {
    for (int i = threadIdx.x; i < kColumns && within + i < shape_.group_results;
         i += kTileThreads) {
      const int channel = group * shape_.group_results + within + i;
      terms.factors[i] = finisher_.Factor(channel);
      terms.offsets[i] = finisher_.Offset(channel);
      if (kSameStarts) terms.starts[i] = Starts(0)[i];
    }
  }

  /// Starts to fetch the addend, into registers if there are enough.
  __device__ void Begin(int first_place) {
    first_place_ = first_place + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
#pragma unroll
    for (int span = 0; span < kSpans && Finish::kHasAddend; ++span) {
      if (kKeepsAddend) ReadAddend(span);
#pragma unroll
      for (int r = 0; r < 2 * kLeft && !kKeepsAddend; ++r) {
        if (Exists(r, Column(span))) Prefetch(finisher_.addend + Offset(r, Column(span)));
      }
    }
  }

  /// The place of this thread's row `r`.
  __device__ int Place(int r) const { return first_place_ + r / 2 * 64 + r % 2 * 8; }

  __device__ void End(Terms& terms) {
    if (Finish::kHasBorders) AddStarts();
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      if (span > 0 && within + span * kSpan >= shape_.group_results) break;
      if constexpr (V < kLeastPack) {
        EndByRows(terms, span);
        continue;
      }
      if (!kKeepsAddend) ReadAddend(span);
#pragma unroll
      for (int first = 0; first < kOwn; first += V) {
        const int column = Column(span) + first;
        const Pack<float, V> factors = Load<V>(terms.factors + column);
        const Pack<float, V> offsets = Load<V>(terms.offsets + column);
        const Pack<int, V> starts = LoadIf<V>(kSameStarts, terms.starts + column);
#pragma unroll
        for (int r = 0; r < 2 * kLeft; ++r) {
          float values[V];
#pragma unroll
          for (int i = 0; i < V; ++i) {
            const auto sum = static_cast<float>(Sum(r, span, first + i) + starts.at[i]);
            values[i] = fmaf(sum, factors[i], offsets[i]);
          }
          if (Exists(r, column))
            finisher_.Finish(values, addend_[span][r][first / V], Offset(r, column));
        }
      }
    }
  }

  /// As wgmma leaves them.
  int sums[kLeft][kColumns / 2];
  int team, group, within;

 private:
  static constexpr bool kSameStarts = Finish::kHasZeroPoint && !Finish::kHasBorders;
  static constexpr bool kKeepsAddend = kLeft * kColumns <= 128 && V >= kLeastPack;

  __device__ static int Column(int span) { return span * kSpan + threadIdx.x % 4 * kOwn; }
  __device__ int& Sum(int r, int span, int i) {
    return sums[r / 2][span * kSpan / 2 + i / 2 * 4 + r % 2 * 2 + i % 2];
  }
  __device__ bool Exists(int r, int column) const {
    return Place(r) < shape_.places && within + column < shape_.group_results;
  }
  __device__ int Offset(int r, int column) const {
    return Place(r) * shape_.results + group * shape_.group_results + within + column;
  }
  /// From the tile's first channel on.
  __device__ const int* Starts(int border) const {
    return finisher_.starts + ((border * shape_.groups.value() + group) * shape_.filters + within);
  }

  /// Neighbouring lanes take neighbouring channels, so that their accesses coalesce.
  __device__ void EndByRows(Terms& terms, int span) {
    const int lane = threadIdx.x % 32;
    int* const staged = terms.staged + threadIdx.x / 32 * 8 * kStagedPitch;
#pragma unroll
    for (int r = 0; r < 2 * kLeft; ++r) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i)
        staged[lane / 4 * kStagedPitch + Column(0) + i] = Sum(r, span, i);
      __syncwarp();
      const int first = Place(r) - lane / 4, rows = min(shape_.places - first, 8);
#pragma unroll
      for (int at = lane; at < kSpan; at += 32) {
        const int column = span * kSpan + at;
        if (within + column >= shape_.group_results) break;
        const int start = kSameStarts ? terms.starts[column] : 0;
        const float factor = terms.factors[column], shift = terms.offsets[column];
#pragma unroll 4
        for (int row = 0; row < rows; ++row) {
          float value[1] = {
              fmaf(static_cast<float>(staged[row * kStagedPitch + at] + start), factor, shift)};
          const int offset = Offset(r, column) + (row - lane / 4) * shape_.results;
          finisher_.Finish(value, finisher_.template Read<1>(true, offset), offset);
        }
      }
      __syncwarp();
    }
  }

  __device__ void ReadAddend(int span) {
#pragma unroll
    for (int at = 0; at < 2 * kLeft * kOwn / V; ++at) {
      const int r = at % (2 * kLeft), pack = at / (2 * kLeft), column = Column(span) + pack * V;
      addend_[span][r][pack] = finisher_.template Read<V>(Exists(r, column), Offset(r, column));
    }
  }

  __device__ void AddStarts() {
    const CutTaps &down = shape_.cuts_down, &across = shape_.cuts_across;
#pragma unroll
    for (int r = 0; r < 2 * kLeft; ++r) {
      const int3 corner = shape_.Corner(Place(r));
      const int* const starts =
          Starts(down.Index(shape_.down, corner.y) * across.count * across.count +
                 across.Index(shape_.across, corner.x));
#pragma unroll
      for (int span = 0; span < kSpans; ++span) {
        const Pack<int, kOwn> own = Load<kOwn>(starts + Column(span));
#pragma unroll
        for (int i = 0; i < kOwn; ++i) Sum(r, span, i) += own.at[i];
      }
    }
  }

  const ProductShape& shape_;
  const Finish& finisher_;
  int first_place_ = 0;
  Pack<uint8_t, V> addend_[kSpans][2 * kLeft][kOwn / V];
};

}  // namespace caffe::core::cuda::int8
