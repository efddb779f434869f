// A depthwise convolution only moves memory. A thread keeps the filters (or their gradients) of V
// channels in registers, and works on tiles of a few results, so that it loads each pixel once for
// all the results that need it. Neighbouring tiles meet in the L1 cache. These are passes for
// ColumnKernel, whose rows are the tiles, and NVRTC compiles them for each size of filter.
#pragma once

#include "caffe/backend/cuda/region/device.cuh"

#ifndef __CUDACC_RTC__
#include "caffe/backend/cuda/convolution/depthwise.hpp"
#endif

namespace caffe::core::cuda {

/// One spatial axis, as far as it is known only at run time. "Results" are the pixels that tiles
/// are made of: those of y, or for the data gradient those of x.
struct DepthwiseAxis {
  Divisor tiles;
  /// A tile's pixels are the dilation apart, so that it reads as if there were none.
  Divisor step;
  int sources, results, pad;
};

struct DepthwiseShape {
  Divisor channels;
  DepthwiseAxis down, across;
};

#ifndef __CUDACC_RTC__
/// What a pass over these tiles is compiled and launched with.
struct DepthwisePlan {
  DepthwisePlan(const ConvolutionProblem& problem, const DepthwiseTiling& tile);

  /// The ColumnKernel of a pass, whose arguments are those in `pass`, the axes, and `finisher`.
  std::string KernelOf(const std::string& pass, const std::string& finisher) const;
  ColumnTiling Tiling() const;

  ConvolutionProblem p;
  DepthwiseTiling tile;
  DepthwiseShape shape;
};
#endif

/// One spatial axis of a tile of kResults. With a stride, there is no dilation.
template <int kTaps_, int kStride_, int kResults_, bool kTransposed>
struct TileAxis {
  static constexpr int kTaps = kTaps_, kStride = kStride_, kResults = kResults_;
  /// The sources that the tile reads are [kFirst, kEnd), in steps from `source`.
  static constexpr int kFirst = kTransposed ? -((kTaps - 1) / kStride) : 0;
  static constexpr int kEnd =
      kTransposed ? (kResults - 1) / kStride + 1 : (kResults - 1) * kStride + kTaps;

  /// Takes this axis's tile off `index`.
  __device__ TileAxis(const DepthwiseAxis& axis, int& index) : axis(axis) {
    int tile = axis.tiles.DivMod(index);
    const int within = axis.step.DivMod(tile);
    const int origin = tile * kResults * axis.step.value() + within;
    result = kTransposed ? origin - axis.pad % kStride : origin;
    source = kTransposed ? (origin + axis.pad / kStride * kStride) / kStride
                         : origin * kStride - axis.pad;
  }

  /// The tap that joins the tile's result `i` to its source `a`, or -1.
  __device__ static constexpr int Tap(int i, int a) {
    const int tap = kTransposed ? i - a * kStride : a - i * kStride;
    return tap >= 0 && tap < kTaps ? tap : -1;
  }
  __device__ int Source(int a) const { return source + a * axis.step.value(); }
  __device__ int Result(int i) const { return result + i * axis.step.value(); }
  __device__ bool HasSource(int a) const { return static_cast<unsigned>(Source(a)) < axis.sources; }
  __device__ bool HasResult(int i) const { return static_cast<unsigned>(Result(i)) < axis.results; }

  const DepthwiseAxis& axis;
  int source, result;
};

template <typename T, int V, typename Down, typename Across>
struct DepthwiseTile {
  static constexpr int kTaps = Down::kTaps * Across::kTaps;
  static constexpr int kResults = Down::kResults * Across::kResults;

  __device__ DepthwiseTile(const DepthwiseShape& shape, int offset)
      : n(offset),
        channels(shape.channels.value()),
        channel(shape.channels.DivMod(n)),
        across(shape.across, n),
        down(shape.down, n) {}

  /// Where result `k`, counted along the rows, lies in its tensor; -1 if beyond the edges.
  __device__ int Offset(int k) const {
    const int i = k / Across::kResults, j = k % Across::kResults;
    const int first =
        ((n * down.axis.results + down.result) * across.axis.results + across.result) * channels +
        channel;
    const int row_step = down.axis.step.value() * across.axis.results * channels;
    return down.HasResult(i) && across.HasResult(j) ? first + i * row_step + j * ColumnStep() : -1;
  }

  /// The source in row `a` and column `b`. In this form its address takes one instruction.
  __device__ const T* Source(const T* image, int a, int b) const {
    const T* row =
        image + (((n * down.axis.sources + down.Source(a)) * across.axis.sources + across.source) *
                     channels +
                 channel);
    asm("" : "+l"(row));
    __builtin_assume(__isGlobal(row));
    return row + static_cast<int64_t>(ColumnStep()) * b;
  }
  __device__ int ColumnStep() const { return across.axis.step.value() * channels; }
  __device__ bool HasSource(int a, int b) const { return down.HasSource(a) && across.HasSource(b); }

  /// Calls `use(result, tap, source)` for each of the tile's products.
  template <typename Use>
  __device__ void ForEachProduct(const T* image, Use use) const {
#pragma unroll
    for (int a = Down::kFirst; a < Down::kEnd; ++a) {
#pragma unroll
      for (int b = Across::kFirst; b < Across::kEnd; ++b) {
        const Pack<T, V> source = LoadIf<V>(HasSource(a, b), Source(image, a, b));
#pragma unroll
        for (int k = 0; k < kResults; ++k) {
          const int r = Down::Tap(k / Across::kResults, a),
                    c = Across::Tap(k % Across::kResults, b);
          if (r >= 0 && c >= 0) use(k, r * Across::kTaps + c, source);
        }
      }
    }
  }

  int n, channels, channel;
  Across across;
  Down down;
};

template <typename Finish>
struct DepthwiseOperands {
  DepthwiseShape shape;
  /// The image and the weights; for the weights' gradient, x and dy.
  const void *first, *second;
  Finish finisher;
};

/// The forward direction or the data gradient, as the axes say.
template <typename T, int V, typename Down, typename Across, typename Finish>
struct DepthwisePass : DepthwiseOperands<Finish> {
  using Tile = DepthwiseTile<T, V, Down, Across>;
  static constexpr int kSums = 2, kUnroll = 1;
  struct State {
    float filters[Tile::kTaps][V];
    decltype(static_cast<const Finish*>(nullptr)->template Bias<V>(0)) epilogue;
  };

  __device__ State Begin(int channel) const {
    State state;
    const T* weights = static_cast<const T*>(this->second) + channel * Tile::kTaps;
#pragma unroll
    for (int i = 0; i < V * Tile::kTaps; ++i)
      state.filters[i % Tile::kTaps][i / Tile::kTaps] = static_cast<float>(weights[i]);
    state.epilogue = this->finisher.Specialized().template Bias<V>(channel);
    return state;
  }
  __device__ int Read(int) const { return 0; }
  __device__ void Use(const State& state, int, int offset, Sums<2, V>& sums) const {
    const Finish finisher = this->finisher.Specialized();
    const Tile tile(this->shape, offset);
    if (finisher.addend != nullptr || finisher.partner.memory != nullptr) {
#pragma unroll
      for (int k = 0; k < Tile::kResults; ++k) finisher.Prefetch(max(tile.Offset(k), 0));
    }
    float results[Tile::kResults][V] = {};
    tile.ForEachProduct(static_cast<const T*>(this->first),
                        [&](int k, int tap, const Pack<T, V>& source) {
#pragma unroll
                          for (int i = 0; i < V; ++i)
                            results[k][i] += state.filters[tap][i] * source[i];
                        });

    constexpr int kAtOnce = 8;
#pragma unroll
    for (int first = 0; first < Tile::kResults; first += kAtOnce) {
      FinisherRow<T, V> operands[kAtOnce];
#pragma unroll
      for (int k = first; k < first + kAtOnce && k < Tile::kResults; ++k)
        operands[k - first] = finisher.template Read<V>(max(tile.Offset(k), 0));
#pragma unroll
      for (int k = first; k < first + kAtOnce && k < Tile::kResults; ++k) {
        if (tile.Offset(k) >= 0)
          finisher.Finish(results[k], state.epilogue, operands[k - first], tile.Offset(k), sums);
      }
    }
  }
};

template <typename T, int V, typename Down, typename Across, typename Finish>
struct DepthwiseWeightGradPass : DepthwiseOperands<Finish> {
  using Tile = DepthwiseTile<T, V, Down, Across>;
  static constexpr int kSums = Tile::kTaps, kUnroll = 1;

  __device__ int Begin(int) const { return 0; }
  __device__ int Read(int) const { return 0; }
  __device__ void Use(int, int, int offset, Sums<kSums, V>& sums) const {
    const Tile tile(this->shape, offset);
    Pack<T, V> gradients[Tile::kResults];
#pragma unroll
    for (int k = 0; k < Tile::kResults; ++k)
      gradients[k] =
          LoadIf<V>(tile.Offset(k) >= 0, static_cast<const T*>(this->second) + tile.Offset(k));
    tile.ForEachProduct(static_cast<const T*>(this->first),
                        [&](int k, int tap, const Pack<T, V>& source) {
#pragma unroll
                          for (int i = 0; i < V; ++i)
                            sums.at[tap][i] += gradients[k][i] * source[i];
                        });
  }
};

}  // namespace caffe::core::cuda
