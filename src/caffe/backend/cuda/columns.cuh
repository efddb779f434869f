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
//   bool Skips(int column) const;             // Optional. Those columns' sums are then 0.
#pragma once

#include "caffe/backend/cuda/packs.cuh"

#ifndef __CUDACC_RTC__
#include "caffe/backend/cuda/partials.hpp"
#endif

namespace caffe::core::cuda {

template <int kSums, int V>
struct Sums {
  float at[kSums > 0 ? kSums : 1][V];
};

/// How many rows a thread loads at once: `for_halves` for packs of up to 16 bytes, as those of
/// 16-bit floats are, and that divided by two for wider packs.
template <typename T, int V>
constexpr int Unroll(int for_halves) {
  return sizeof(T) * V > 16 ? for_halves / 2 : for_halves;
}

/// How many blocks are resident on each multiprocessor at once.
inline constexpr int kResidentBlocks = 3;

struct ColumnTiling {
#ifndef __CUDACC_RTC__
  /// With `by_image`, each image is a matrix of its own, and blockIdx.z says which.
  ColumnTiling(const Shape& shape, int width, int resident_blocks = kResidentBlocks,
               bool by_image = false)
      : images(by_image ? static_cast<int>(shape.batch()) : 1),
        rows(static_cast<int>(shape.batch() * shape.pixels() / images)),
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
    int64_t wanted = resident / column_blocks / images;
    // Where the images cannot share one wave evenly, there are enough waves for the last not to
    // count.
    if (wanted * column_blocks * images * 8 < resident * 7 && by_image)
      wanted = std::min(CeilDiv(4 * resident, column_blocks * images), CeilDiv(rows, down * 16));
    row_blocks = static_cast<int>(std::clamp<int64_t>(wanted, 1, CeilDiv(rows, down * 4)));
  }

  dim3 blocks() const { return dim3(column_blocks, row_blocks, images); }

  /// The floats of workspace that a pass with so many sums needs.
  size_t partials(int sums) const {
    return RoundUp(int64_t{images} * row_blocks * sums * channels, 4);
  }
#endif

  /// Whether this thread writes the per-column results. Exactly one thread of each column does.
  __device__ bool Leads() const { return blockIdx.y == 0 && threadIdx.x < across; }

  int images, rows, channels;
  int across, down;  ///< A block's threads.
  int column_blocks, row_blocks;
};

/// A pass that starts where the one before it ended finds that end still in the L2 cache.
enum class Sweep { kUp, kDown };

template <int V, Sweep kSweep, int kBlocks, typename Pass>
__global__ void __launch_bounds__(kThreads, kBlocks)
    ColumnKernel(DependentLaunch dependency, ColumnTiling tiling, const __grid_constant__ Pass pass,
                 float* partials) {
  dependency.Wait();
  const int x = threadIdx.x % tiling.across;
  const int y = threadIdx.x / tiling.across;
  const int first_column = blockIdx.x * tiling.across * V;
  const int column = first_column + x * V;
  Sums<Pass::kSums, V> sums{};
  bool works = y < tiling.down && column < tiling.channels;
  if constexpr (requires { pass.Skips(0); }) works = works && !pass.Skips(column);
  if (works) {
    const auto state = pass.Begin(column);
    const unsigned step = gridDim.y * tiling.down;
    const int start = blockIdx.z * tiling.rows * tiling.channels + column;
    const auto offset = [&](unsigned row) -> int {
      return (kSweep == Sweep::kUp ? row : tiling.rows - 1 - row) * tiling.channels + start;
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
    constexpr int kAtOnce = Pass::kSums * V < 40 ? Pass::kSums : 40 / V;
    __shared__ float shared[kAtOnce][kThreads * V];
    const int width = tiling.across * V;
    float* own = partials + (blockIdx.z * gridDim.y + blockIdx.y) * Pass::kSums * tiling.channels;
#pragma unroll
    for (int first = 0; first < Pass::kSums; first += kAtOnce) {
      if (first > 0) __syncthreads();
#pragma unroll
      for (int k = 0; k < kAtOnce && first + k < Pass::kSums; ++k) {
#pragma unroll
        for (int i = 0; i < V; ++i) shared[k][threadIdx.x * V + i] = sums.at[first + k][i];
      }
      __syncthreads();
      for (int job = threadIdx.x; job < min(kAtOnce, Pass::kSums - first) * width;
           job += kThreads) {
        const int k = job / width;
        const int c = job % width;
        if (first_column + c >= tiling.channels) continue;
        float sum = 0;
        for (int r = 0; r < tiling.down; ++r) sum += shared[k][r * width + c];
        own[(first + k) * tiling.channels + first_column + c] = sum;
      }
    }
  }
}

#ifndef __CUDACC_RTC__
template <int V, Sweep kSweep, int kBlocks = kResidentBlocks, typename Pass>
void RunColumns(const ColumnTiling& tiling, const Pass& pass, float* partials, Stream stream) {
  LaunchGrid(ColumnKernel<V, kSweep, kBlocks, Pass>, {tiling.blocks(), kThreads}, stream, tiling,
             pass, partials);
}

inline size_t SumColumnsBytes(const ColumnTiling& tiling, int sums) {
  return (tiling.partials(sums) + sums * tiling.channels) * sizeof(float);
}

/// Runs a pass, and returns its sums, which lie in a workspace of SumColumnsBytes.
template <int V, typename Pass>
const float* SumColumns(const ColumnTiling& tiling, const Pass& pass, const Launch& launch) {
  auto* partials = static_cast<float*>(launch.workspace);
  RunColumns<V, Sweep::kDown>(tiling, pass, partials, launch.stream);
  if (tiling.row_blocks == 1) return partials;
  float* sums = partials + tiling.partials(Pass::kSums);
  SumPartials({partials, tiling.row_blocks, Pass::kSums * tiling.channels}, sums, DType::kF32,
              launch.stream);
  return sums;
}
#endif

}  // namespace caffe::core::cuda
