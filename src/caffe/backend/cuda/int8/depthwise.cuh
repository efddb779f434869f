// A depthwise convolution of codes, as a pass for ColumnKernel. Its sums are so small that floats
// hold them exactly.
#pragma once

#include "caffe/backend/cuda/convolution/depthwise.cuh"
#include "caffe/backend/cuda/int8/requantize.cuh"

namespace caffe::core::cuda::int8 {

template <typename Finish>
struct DepthwiseArguments {
  Finish finisher;
  DepthwiseShape shape;
};

template <int V, typename Down, typename Across, typename Finish>
struct DepthwisePass : DepthwiseArguments<Finish> {
  using Tile = DepthwiseTile<uint8_t, V, Down, Across>;
  static constexpr int kSums = 0, kUnroll = 1;
  struct State {
    float filters[Tile::kTaps][V], starts[V], factors[V], offsets[V];
  };

  __device__ State Begin(int channel) const {
    const Finish& finisher = this->finisher;
    State state;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < Tile::kTaps; ++tap)
        sum += state.filters[tap][i] =
            finisher.filters[tap * this->shape.channels.value() + channel + i];
      state.starts[i] = Finish::kHasZeroPoint ? -finisher.zero_point * sum : 0;
      state.factors[i] = finisher.Factor(channel + i);
      state.offsets[i] = finisher.Offset(channel + i);
    }
    return state;
  }
  __device__ int Read(int) const { return 0; }
  __device__ void Use(const State& state, int, int offset, Sums<0, V>&) const {
    const Finish& finisher = this->finisher;
    const Tile tile(this->shape, offset);
    float results[Tile::kResults][V], zeros[V];
#pragma unroll
    for (int at = 0; at < Tile::kResults * V; ++at) results[at / V][at % V] = state.starts[at % V];
#pragma unroll
    for (float& zero : zeros) zero = Finish::kHasZeroPoint ? finisher.zero_point : 0;
    const auto add = [&](int k, int tap, const Pack<uint8_t, V>& source) {
#pragma unroll
      for (int i = 0; i < V; ++i) results[k][i] += state.filters[tap][i] * source[i];
    };
    tile.ForEachProduct(finisher.image, add, Narrow<uint8_t>(zeros));
#pragma unroll
    for (int k = 0; k < Tile::kResults; ++k) {
      const int at = tile.Offset(k);
#pragma unroll
      for (int i = 0; i < V; ++i)
        results[k][i] = fmaf(results[k][i], state.factors[i], state.offsets[i]);
      if (at >= 0) finisher.Finish(results[k], finisher.template Read<V>(true, at), at);
    }
  }
};

}  // namespace caffe::core::cuda::int8
