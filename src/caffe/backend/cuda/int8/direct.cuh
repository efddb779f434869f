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

/// Windows of kTapsAcross pixels in a row, each of kDepth codes. The padding reads as code 0.
template <int kDepth, int kTapsAcross>
struct WindowSource : ProductShape {
  struct State {};
  using Terms = Pack<uint8_t, 8>;

  __device__ State Begin(int) const { return {}; }
  __device__ Terms Read(const State&, const void* image, int place, unsigned term) const {
    const int3 corner = Corner(place);
    const int right = term / kDepth % kTapsAcross * across.dilation;
    const int below = term / kDepth / kTapsAcross * down.dilation;
    const int first = (corner.z * down.size + corner.y) * row_pitch + corner.x * pixel_pitch;
    const int within = below * row_pitch + right * pixel_pitch + term % kDepth;
    return LoadIf<8>(Inside(corner.x + right, corner.y + below),
                     static_cast<const uint8_t*>(image) + (first + within));
  }
  __device__ Terms Codes(const Terms& terms, int, int) const { return terms; }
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

/// A block's weights: for each step and 16 columns, the four registers of each lane. They stay in
/// shared memory if they fit.
template <int kColumns, int kTerms>
struct DirectFilters {
  static constexpr int kSteps = (kTerms + kDirectRun - 1) / kDirectRun, kPairs = kColumns / 16;
  static constexpr bool kShared = kSteps * kDirectRun * kColumns <= 36 << 10;

  /// A barrier must follow.
  __device__ void Fill(const int8_t* first) {
#pragma unroll 4
    for (int at = threadIdx.x / 32; kShared && at < kSteps * kPairs; at += kTileThreads / 32)
      shared[at][threadIdx.x % 32] = Fetch(first, at / kPairs, at % kPairs);
  }
  __device__ Pack<uint8_t, 16> Get(const int8_t* first, int step, int pair) const {
    return kShared ? shared[step * kPairs + pair][threadIdx.x % 32] : Fetch(first, step, pair);
  }

  Pack<uint8_t, 16> shared[kShared ? kSteps * kPairs : 1][32];

 private:
  __device__ static Pack<uint8_t, 16> Fetch(const int8_t* first, int step, int pair) {
    constexpr int kPitch = (kTerms + 15) / 16 * 16;
    const int term = step * kDirectRun + threadIdx.x % 4 * 8;
    const auto* const row = reinterpret_cast<const uint8_t*>(first) +
                            ((pair * 16 + threadIdx.x % 32 / 4) * kPitch + term);
    const auto upper = LoadIf<8>(term < kTerms, row),
               lower = LoadIf<8>(term < kTerms, row + 8 * kPitch);
    return {{upper.fours[0], upper.fours[1], lower.fours[0], lower.fours[1]}};
  }
};

/// kTerms is the filters' length. A block takes several tiles, from the last pixels on.
template <int kLeft, int kColumns, int kTerms, int kBlocksAtOnce, typename Source, typename Finish>
__global__ void __launch_bounds__(kTileThreads, kBlocksAtOnce)
    DirectKernel(DependentLaunch dependency, const __grid_constant__ ProductShape shape,
                 const __grid_constant__ Source source, const __grid_constant__ Finish finisher) {
  using Sums = Tile<kLeft, kColumns, Finish>;
  using Weights = DirectFilters<kColumns, kTerms>;
  constexpr int kSteps = Weights::kSteps;
  constexpr int kWanted = kLeft * kColumns > 96 ? 2 : 4 / kLeft + 1;
  constexpr int kAtOnce = kSteps < kWanted ? kSteps : kWanted;
  __shared__ __align__(16) typename Sums::Terms terms;
  __shared__ Weights weights;
  Sums tile(shape, finisher);
  const int own = threadIdx.x % 4 * 8;
  const auto state = source.Begin(own);
  const int8_t* const filters = finisher.filters + tile.within * ((kTerms + 15) / 16 * 16);
  weights.Fill(filters);  // No kernel writes them.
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
        for (int pair = 0; pair < Weights::kPairs; ++pair) {
          const Pack<uint8_t, 16> right = weights.Get(filters, first + step, pair);
#pragma unroll
          for (int i = 0; i < 2 * kLeft; ++i)
            AddCodes(tile.sums[i / 2] + pair * 8 + i % 2 * 4, left[i / 2], right.fours + i % 2 * 2);
        }
      }
    }
    tile.End(terms);
  }
}

}  // namespace caffe::core::cuda::int8
