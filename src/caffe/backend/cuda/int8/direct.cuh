// An int8 convolution whose threads load the factors of their tensor-core instructions straight
// from global memory. Where each code serves few products, that is as fast as the memory, and a
// thread can compute or gather its codes on the way. Both factors take a step's 32 terms in one
// order of their own, so that each thread has eight neighbouring ones.
#pragma once

#include "caffe/backend/cuda/int8/tile.cuh"

namespace caffe::core::cuda::int8 {

inline constexpr int kDirectRun = 32;

struct RowArguments {
  RegionArguments prologue;
  int pitch;
};

/// The pixels of a 1x1 convolution: codes, or with a prologue real numbers that it encodes.
template <typename In, typename Before>
struct RowSource : RowArguments {
  struct State {};
  using Terms = Pack<In, 8>;

  __device__ State Begin(int) const { return {}; }
  __device__ Terms Read(const State&, const void* image, int place, int term) const {
    return Load<8>(static_cast<const In*>(image) + (place * pitch + term));
  }
  __device__ Pack<uint8_t, 8> Codes(const Terms& terms, int place, int term) const {
    if constexpr (std::is_same_v<Before, NoPrologue>) {
      return terms;
    } else {
      const auto& function = reinterpret_cast<const Before&>(prologue);
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = terms[i];
      function.Apply(values, function.Begin(term), place, term);
      return Narrow<uint8_t>(values);
    }
  }
};

/// Windows of at most kDirectRun terms, and kMostTaps along each axis.
struct PatchSource : Gather {
  static constexpr int kMostTaps = 16;
  struct State {
    int offsets[8];
    /// A bit for the term's column in the window, and one of the upper half for its row.
    unsigned taps[8];
  };
  struct Terms {
    uint32_t codes[8];
  };

  __device__ State Begin(int term) const {
    State state;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      int down = term + i;
      const int channel = inputs.DivMod(down), across = patch_width.DivMod(down);
      down = min(down, patch_height - 1);  // The weights of such terms are zeros.
      state.offsets[i] = channel * pitches.y + (down * width + across) * pitches.z;
      state.taps[i] = 1U << across | 1U << (kMostTaps + down);
    }
    return state;
  }
  __device__ Terms Read(const State& state, const void* image, int place, int) const {
    const int left = columns.DivMod(place) * steps.x + corner.x;
    const int top = rows.DivMod(place) * steps.y + corner.y;
    const auto outside = [](int first, int size) {
      const auto below = [](int taps) { return (1U << min(max(taps, 0), kMostTaps)) - 1; };
      return below(-first) | (below(kMostTaps) ^ below(size - first));
    };
    const unsigned padding = outside(left, width) | outside(top, height) << kMostTaps;
    const uint8_t* const window =
        static_cast<const uint8_t*>(image) + (place * pitches.x + (top * width + left) * pitches.z);
    Terms terms;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      terms.codes[i] = (padding & state.taps[i]) == 0 ? window[state.offsets[i]] : zero_point;
    return terms;
  }
  __device__ Pack<uint8_t, 8> Codes(const Terms& terms, int, int) const {
    const auto four = [](const uint32_t* codes) {
      return __byte_perm(__byte_perm(codes[0], codes[1], 0x40),
                         __byte_perm(codes[2], codes[3], 0x40), 0x5410);
    };
    return {{four(terms.codes), four(terms.codes + 4)}};
  }
};

/// kTerms is the filters' length. A block takes several tiles, from the last pixels on.
template <int kLeft, int kColumns, int kTerms, int kBlocksAtOnce, typename Source, typename Finish>
__global__ void __launch_bounds__(kTileThreads, kBlocksAtOnce)
    DirectKernel(DependentLaunch dependency, const __grid_constant__ ProductShape shape,
                 const __grid_constant__ Source source, const __grid_constant__ Finish finisher) {
  using Sums = Tile<kLeft, kColumns, Finish>;
  constexpr int kSteps = (kTerms + kDirectRun - 1) / kDirectRun, kDepth = (kTerms + 15) / 16 * 16;
  constexpr int kWanted = kLeft * kColumns > 96 ? 2 : 4 / kLeft + 1;
  constexpr int kAtOnce = kSteps < kWanted ? kSteps : kWanted;
  __shared__ __align__(16) typename Sums::Terms terms;
  Sums tile(shape, finisher);
  const int own = threadIdx.x % 4 * 8;
  const auto state = source.Begin(own);
  const int8_t* const filters = finisher.filters + (tile.within + threadIdx.x % 32 / 4) * kDepth;
  dependency.Wait();
  if (shape.teams == shape.row_tiles) dependency.Trigger();
  tile.SetTerms(terms);
  __syncthreads();
#pragma unroll 1
  for (int at = shape.row_tiles - 1 - tile.team; at >= 0; at -= shape.teams) {
    tile.Begin(at * Sums::kRows);
#pragma unroll
    for (int i = 0; i < kLeft * kColumns / 2; ++i) tile.sums[i % kLeft][i / kLeft] = 0;
    const auto place = [&](int r) { return min(tile.Place(r), shape.places - 1); };
#pragma unroll 1
    for (int first = 0; first < kSteps; first += kAtOnce) {
      // A thread beyond the last term reads the first ones, and has zeros for their weights.
      const auto exists = [&](int step) { return (first + step) * kDirectRun + own < kTerms; };
      const auto term = [&](int step) {
        return exists(step) ? (first + step) * kDirectRun + own : 0;
      };
      typename Source::Terms loaded[kAtOnce][2 * kLeft];
#pragma unroll
      for (int i = 0; i < kAtOnce * 2 * kLeft; ++i) {
        const int step = i % kAtOnce, r = i / kAtOnce;
        loaded[step][r] = source.Read(state, finisher.image, place(r), term(step));
      }
#pragma unroll
      for (int step = 0; step < kAtOnce; ++step) {
        if (kSteps % kAtOnce != 0 && first + step >= kSteps) break;
        uint32_t left[kLeft][4];
#pragma unroll
        for (int r = 0; r < 2 * kLeft; ++r) {
          const Pack<uint8_t, 8> codes = source.Codes(loaded[step][r], place(r), term(step));
          left[r / 2][r % 2] = codes.fours[0];
          left[r / 2][r % 2 + 2] = codes.fours[1];
        }
#pragma unroll
        for (int column = 0; column < kColumns; column += 8) {
          const auto* const row = reinterpret_cast<const uint8_t*>(filters) + column * kDepth;
          const Pack<uint8_t, 8> right =
              LoadIf<8>(exists(step) && tile.Reaches(column), row + term(step));
#pragma unroll
          for (int i = 0; i < kLeft; ++i) AddCodes(tile.sums[i] + column / 2, left[i], right.fours);
        }
      }
    }
    tile.End(terms);
  }
}

}  // namespace caffe::core::cuda::int8
