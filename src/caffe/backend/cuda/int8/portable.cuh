// An int8 convolution on the tensor-core instructions of single warps. A block computes one tile.
#pragma once

#include "caffe/backend/cuda/async_copy.cuh"
#include "caffe/backend/cuda/int8/tile.cuh"

namespace caffe::core::cuda::int8 {

inline constexpr int kPortableRun = 64;

template <int kColumns, typename Finish>
__global__ void __launch_bounds__(kTileThreads, 3)
    PortableKernel(DependentLaunch dependency, const __grid_constant__ ProductShape shape,
                   const __grid_constant__ Finish finisher) {
  using Sums = Tile<2, kColumns, Finish>;
  constexpr int kStages = 3, kPitch = kPortableRun + 16;
  __shared__ __align__(16) uint8_t stages[kStages][Sums::kRows + kColumns][kPitch];
  __shared__ __align__(16) typename Sums::Terms terms;
  Sums tile(shape, finisher);
  const int own_row = threadIdx.x / 4, own_byte = threadIdx.x % 4 * 16, lane = threadIdx.x % 32;
  int3 corners[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    corners[i] = shape.Corner(min(tile.team * Sums::kRows + own_row + 32 * i, shape.places - 1));
  const auto load = [&](int unit) {
    auto& stage = stages[unit % kStages];
    const int byte = shape.runs.DivMod(unit) * kPortableRun + own_byte, tap = unit;
    const int across = shape.taps_across.DivMod(unit), taps = shape.across.taps * shape.down.taps;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int x = corners[i].x + across * shape.across.dilation;
      const int y = corners[i].y + unit * shape.down.dilation;
      const int offset = (corners[i].z * shape.down.size + y) * shape.row_pitch +
                         x * shape.pixel_pitch + tile.group * shape.depth + byte;
      StartCopy<16>(&stage[own_row + 32 * i][own_byte], finisher.image,
                    byte < shape.depth && shape.Inside(x, y) ? offset : -1);
    }
#pragma unroll
    for (int row = own_row; row < own_row + kColumns; row += 32) {
      const int filter = tile.group * shape.filters + tile.within + row;
      StartCopy<16>(&stage[Sums::kRows + row][own_byte],
                    reinterpret_cast<const uint8_t*>(finisher.filters),
                    byte < shape.depth ? (filter * taps + tap) * shape.depth + byte : -1);
    }
  };

  dependency.Wait();
  tile.SetTerms(terms);
  tile.Begin(tile.team * Sums::kRows);
#pragma unroll
  for (int at = 0; at < kColumns; ++at) tile.sums[at % 2][at / 2] = 0;
#pragma unroll 1
  for (int unit = 1 - kStages; unit < shape.units; ++unit) {
    AwaitCopies<kStages - 2>();
    if (unit + kStages - 1 < shape.units) load(unit + kStages - 1);
    CommitCopies();
    if (unit < 0) continue;
    const auto& stage = stages[unit % kStages];
#pragma unroll
    for (int byte = 0; byte < kPortableRun; byte += 32) {
      uint32_t left[2][4], right[4];
#pragma unroll
      for (int i = 0; i < 2; ++i)
        LoadMatrices<false>(
            left[i], &stage[64 * i + threadIdx.x / 32 * 16 + lane % 16][byte + lane / 16 * 16]);
#pragma unroll
      for (int column = 0; column < kColumns; column += 16) {
        LoadMatrices<false>(
            right,
            &stage[Sums::kRows + column + lane / 16 * 8 + lane % 8][byte + lane / 8 % 2 * 16]);
#pragma unroll
        for (int at = 0; at < 4; ++at)
          AddCodes(tile.sums[at / 2] + column / 2 + at % 2 * 4, left[at / 2], right + at % 2 * 2);
      }
    }
  }
  tile.End(terms);
}

}  // namespace caffe::core::cuda::int8
