// A depthwise convolution of codes, as a pass for ColumnKernel. A thread transposes the bytes that
// it loads, so that one dot-product instruction takes up to four taps of a row.
#pragma once

#include "caffe/backend/cuda/convolution/depthwise.cuh"
#include "caffe/backend/cuda/int8/requantize.cuh"

namespace caffe::core::cuda::int8 {

template <typename Finish>
struct DepthwiseArguments {
  Finish finisher;
  DepthwiseShape shape;
  /// Null, or tiles x images x channels: what each tile adds to the means.
  float* means;
  int images;
  float share_of_pixel;
};

/// V channels of a pixel.
template <int V>
__device__ uint32_t LoadWord(const void* from) {
  if constexpr (V == 4) return *static_cast<const uint32_t*>(from);
  if constexpr (V == 2) return *static_cast<const uint16_t*>(from);
  return *static_cast<const uint8_t*>(from);
}

/// One channel of kCount neighbouring pixels. The other bytes are arbitrary.
template <int kCount>
__device__ uint32_t Transposed(const uint32_t* pixels, int channel) {
  const auto pairs = [&](int first) {
    return __byte_perm(pixels[first], pixels[first + (kCount > 1)], channel < 2 ? 0x5140 : 0x7362);
  };
  if constexpr (kCount == 4)
    return __byte_perm(pairs(0), pairs(2), channel % 2 == 0 ? 0x5410 : 0x7632);
  return __byte_perm(pairs(0), pixels[kCount - 1],
                     (4 + channel) << 8 | (channel % 2 == 0 ? 0x10 : 0x32));
}

__device__ inline int AddFourProducts(uint32_t codes, uint32_t weights, int sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(weights));
  return sum;
}

template <int V, bool kMeans, typename Down, typename Across, typename Finish>
struct DepthwisePass : DepthwiseArguments<Finish> {
  using Tile = DepthwiseTile<uint8_t, V, Down, Across>;
  static constexpr int kSums = 0, kUnroll = 1;
  /// A row of taps is cut into runs. The last ends with the row, and so may overlap the one before.
  static constexpr int kRun = Across::kTaps < 4 ? Across::kTaps : 4,
                       kRuns = (Across::kTaps + 3) / 4;
  __device__ static constexpr int Start(int run) {
    return run + 1 < kRuns ? 4 * run : Across::kTaps - kRun;
  }

  struct State {
    uint32_t filters[Down::kTaps][kRuns][V];
    int starts[V];
    float factors[V], offsets[V];
  };

  __device__ State Begin(int channel) const {
    const Finish& finisher = this->finisher;
    State state{};
#pragma unroll
    for (int row = 0; row < Down::kTaps; ++row) {
      uint32_t taps[Across::kTaps];
#pragma unroll
      for (int tap = 0; tap < Across::kTaps; ++tap) {
        taps[tap] =
            LoadWord<V>(finisher.filters +
                        (row * Across::kTaps + tap) * this->shape.channels.value() + channel);
      }
#pragma unroll
      for (int at = 0; at < kRuns * V; ++at) {
        const int run = at / V, i = at % V;
        const uint32_t own = ~0U >> 8 * (4 - kRun) & ~0U << 8 * (4 * run - Start(run));
        const uint32_t weights = state.filters[row][run][i] =
            Transposed<kRun>(taps + Start(run), i) & own;
        if (Finish::kHasZeroPoint) state.starts[i] -= AddFourProducts(Padding(), weights, 0);
      }
    }
#pragma unroll
    for (int i = 0; i < V; ++i) {
      state.factors[i] = finisher.Factor(channel + i);
      state.offsets[i] = finisher.Offset(channel + i);
    }
    return state;
  }
  __device__ int Read(int) const { return 0; }
  __device__ void Use(const State& state, int, int offset, Sums<0, V>&) const {
    const Finish& finisher = this->finisher;
    const Tile tile(this->shape, offset);
    int sums[Tile::kResults][V];
#pragma unroll
    for (int at = 0; at < Tile::kResults * V; ++at) sums[at / V][at % V] = state.starts[at % V];
#pragma unroll
    for (int a = 0; a < Down::kEnd; ++a) {
      uint32_t pixels[Across::kEnd];
#pragma unroll
      for (int b = 0; b < Across::kEnd; ++b)
        pixels[b] =
            tile.HasSource(a, b) ? LoadWord<V>(tile.Source(finisher.image, a, b)) : Padding();
#pragma unroll
      for (int at = 0; at < Tile::kResults * kRuns; ++at) {
        const int k = at / kRuns, run = at % kRuns, row = Down::Tap(k / Across::kResults, a);
        const uint32_t* const window = pixels + k % Across::kResults * Across::kStride + Start(run);
#pragma unroll
        for (int i = 0; i < V && row >= 0; ++i)
          sums[k][i] =
              AddFourProducts(Transposed<kRun>(window, i), state.filters[row][run][i], sums[k][i]);
      }
    }
    float totals[V] = {};
#pragma unroll
    for (int k = 0; k < Tile::kResults; ++k) {
      const int at = tile.Offset(k);
      if (at < 0) continue;
      float values[V];
#pragma unroll
      for (int i = 0; i < V; ++i)
        values[i] = fmaf(static_cast<float>(sums[k][i]), state.factors[i], state.offsets[i]);
      finisher.Finish(values, finisher.template Read<V>(true, at), at);
#pragma unroll
      for (int i = 0; kMeans && i < V; ++i)
        totals[i] = fmaf(values[i], this->share_of_pixel, totals[i]);
    }
    if constexpr (kMeans) {
      const int tiles = this->shape.down.tiles.value() * this->shape.across.tiles.value();
      const int within = this->shape.channels.Divide(offset) - tile.n * tiles;
      Store(this->means + ((within * this->images + tile.n) * tile.channels + tile.channel),
            totals);
    }
  }

 private:
  __device__ uint32_t Padding() const {
    return Finish::kHasZeroPoint ? this->finisher.zero_point * 0x01010101U : 0;
  }
};

}  // namespace caffe::core::cuda::int8
