// Passes over a channels-last tensor, seen as a matrix with a column for each channel.
//
// A thread keeps V columns for the whole pass, so per-channel coefficients and sums stay in its
// registers. Sums go through one partial result for each block, in a fixed order and without
// atomics. A pass is a struct with
//
//   static constexpr int kSums, kUnroll;      // Sums for each column; rows in flight.
//   State Begin(int column) const;
//   Row Read(int offset) const;               // Only loads, so that several can overlap.
//   void Use(const State&, const Row&, int offset, Sums<kSums, V>&) const;
#pragma once

#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {

template <int kSums, int V>
struct Sums {
  float at[kSums > 0 ? kSums : 1][V];
};

/// On each multiprocessor.
inline constexpr int kResidentBlocks = 3;

struct ColumnTiling {
  ColumnTiling(const Shape& shape, int width, int resident_blocks = kResidentBlocks)
      : rows(static_cast<int>(shape.batch() * shape.pixels())),
        channels(static_cast<int>(shape.channels())) {
    const int groups = channels / width;
    across = std::min(groups, 32);
    for (int candidate = across; candidate >= 8; --candidate) {
      if (groups % candidate != 0) continue;
      across = candidate;
      break;
    }
    down = kThreads / across;
    column_blocks = static_cast<int>(CeilDiv(groups, across));
    // One wave: every block is resident from start to end, and all move through memory together.
    const int resident = CurrentGpuInfo().multiprocessors * resident_blocks;
    row_blocks =
        static_cast<int>(std::clamp<int64_t>(resident / column_blocks, 1, CeilDiv(rows, down * 4)));
  }

  /// The floats of workspace that a pass with so many sums needs.
  size_t partials(int sums) const { return RoundUp(int64_t{row_blocks} * sums * channels, 4); }

  int rows, channels;
  int across, down;  ///< A block's threads.
  int column_blocks, row_blocks;
};

/// A pass that starts where the one before it ended finds that end still in the L2 cache.
enum class Sweep { kUp, kDown };

template <int V, Sweep kSweep, int kBlocks, typename Pass>
__global__ void __launch_bounds__(kThreads, kBlocks)
    ColumnKernel(ColumnTiling tiling, Pass pass, float* partials) {
  const int x = threadIdx.x % tiling.across;
  const int y = threadIdx.x / tiling.across;
  const int first_column = blockIdx.x * tiling.across * V;
  const int column = first_column + x * V;
  Sums<Pass::kSums, V> sums{};
  if (y < tiling.down && column < tiling.channels) {
    const auto state = pass.Begin(column);
    const unsigned step = gridDim.y * tiling.down;
    const auto offset = [&](unsigned row) -> int {
      return (kSweep == Sweep::kUp ? row : tiling.rows - 1 - row) * tiling.channels + column;
    };
    unsigned row = blockIdx.y * tiling.down + y;
    for (; row + (Pass::kUnroll - 1) * step < tiling.rows; row += Pass::kUnroll * step) {
      decltype(pass.Read(0)) loaded[Pass::kUnroll];
#pragma unroll
      for (int u = 0; u < Pass::kUnroll; ++u) loaded[u] = pass.Read(offset(row + u * step));
#pragma unroll
      for (int u = 0; u < Pass::kUnroll; ++u)
        pass.Use(state, loaded[u], offset(row + u * step), sums);
    }
    for (; Pass::kUnroll > 1 && row < tiling.rows; row += step) {
      pass.Use(state, pass.Read(offset(row)), offset(row), sums);
    }
  }

  if constexpr (Pass::kSums > 0) {
    __shared__ float shared[Pass::kSums][kThreads * V];
#pragma unroll
    for (int k = 0; k < Pass::kSums; ++k) {
#pragma unroll
      for (int i = 0; i < V; ++i) shared[k][threadIdx.x * V + i] = sums.at[k][i];
    }
    __syncthreads();
    const int width = tiling.across * V;
    for (int job = threadIdx.x; job < Pass::kSums * width; job += kThreads) {
      const int k = job / width;
      const int c = job % width;
      if (first_column + c >= tiling.channels) continue;
      float sum = 0;
      for (int r = 0; r < tiling.down; ++r) sum += shared[k][r * width + c];
      partials[(blockIdx.y * Pass::kSums + k) * tiling.channels + first_column + c] = sum;
    }
  }
}

template <int V, Sweep kSweep, int kBlocks = kResidentBlocks, typename Pass>
void RunColumns(const ColumnTiling& tiling, const Pass& pass, float* partials, Stream stream) {
  ColumnKernel<V, kSweep, kBlocks>
      <<<dim3(tiling.column_blocks, tiling.row_blocks), kThreads, 0, stream>>>(tiling, pass,
                                                                               partials);
  CheckLaunch();
}

inline constexpr int kFinishChannels = 4;

/// Adds up `count` partial results, and calls `finish(channel, sums)` once for each channel.
template <int kSums, typename Finish>
__global__ void FinishKernel(const float* partials, int count, int channels, Finish finish) {
  constexpr int kWarps = kThreads / 32;
  __shared__ float shared[kWarps][kSums][kFinishChannels];
  const int x = threadIdx.x % kFinishChannels;
  const int channel = blockIdx.x * kFinishChannels + x;
  float sums[kSums] = {};
  if (channel < channels) {
#pragma unroll 4
    for (int p = threadIdx.x / kFinishChannels; p < count; p += kThreads / kFinishChannels) {
#pragma unroll
      for (int k = 0; k < kSums; ++k) sums[k] += partials[(p * kSums + k) * channels + channel];
    }
  }
#pragma unroll
  for (int k = 0; k < kSums; ++k) {
    for (int reach = kFinishChannels; reach < 32; reach *= 2) {
      sums[k] += __shfl_xor_sync(~0U, sums[k], reach);
    }
    if (threadIdx.x % 32 < kFinishChannels) shared[threadIdx.x / 32][k][x] = sums[k];
  }
  __syncthreads();
  if (threadIdx.x >= kFinishChannels || channel >= channels) return;
#pragma unroll
  for (int k = 0; k < kSums; ++k) {
    for (int warp = 1; warp < kWarps; ++warp) sums[k] += shared[warp][k][x];
  }
  finish(channel, sums);
}

template <int kSums, typename Finish>
void FinishColumns(const float* partials, int count, int channels, const Finish& finish,
                   Stream stream) {
  LaunchEach(FinishKernel<kSums, Finish>, CeilDiv(channels, kFinishChannels) * kThreads, stream,
             partials, count, channels, finish);
}

}  // namespace caffe::core::cuda
