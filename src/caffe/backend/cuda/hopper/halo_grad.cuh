// The weights' gradient of a convolution of stride 1, from patches as in halo.cuh. A tile of x is
// loaded once for up to nine taps. Each warp keeps the gradient of a few *cells*, which are 16
// input channels of one tap, and gathers their left factors from the patch; dy is the right factor.
#pragma once

#include "caffe/backend/cuda/hopper/ring.cuh"

namespace caffe::core::cuda::hopper {

inline constexpr int kHaloGradWarps = 12, kHaloGradThreads = 32 * (kHaloGradWarps + 4);

struct HaloGradShape {
  /// As in HaloShape, but a tile is whole rows of strips.
  Divisor strip_width, rows, strips, patch_rows;
  int halo_rows, patch_width, tile_rows, tiles;
  /// A tile's places, rounded up to 32 with zeros of dy.
  int places;
  int2 pad, dilation;
  Divisor taps_across;
  int taps, depth, outputs;  ///< Of a group.
  /// A block's number is (team, group, tile of outputs, chunk of inputs, set of cells).
  Divisor cell_sets, chunks, output_tiles, groups;
  int teams, weight_count;
  /// A stage is a patch, and then dy.
  int stages, patch_bytes, stage_bytes;
};

template <typename T, int kChunk, int kColumns, int kCells>
__global__ void __launch_bounds__(kHaloGradThreads, 1)
    HaloGradKernel(DependentLaunch dependency, const __grid_constant__ CUtensorMap x,
                   const __grid_constant__ CUtensorMap dy,
                   const __grid_constant__ HaloGradShape shape, float* partials) {
  constexpr int kPixelBytes = 2 * kChunk, kTapCells = kChunk / 16;
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  int team = blockIdx.x;
  const int first_cell = shape.cell_sets.DivMod(team) * kHaloGradWarps * kCells + warp;
  const int first_input = shape.chunks.DivMod(team) * kChunk;
  const int first_output = shape.output_tiles.DivMod(team) * kColumns;
  const int group = shape.groups.DivMod(team);
  const int width = shape.strip_width.value(), real_places = shape.tile_rows * width;

  const uint32_t base = SharedAddress(SwizzledMemory());
  Ring ring{base, base + shape.stages * shape.stage_bytes, shape.stages, shape.stage_bytes};
  ring.Init(2, kHaloGradWarps);
  for (int stage = 0; stage < shape.stages; ++stage) {
    auto* rows =
        reinterpret_cast<uint4*>(SwizzledMemory() + stage * shape.stage_bytes + shape.patch_bytes);
    for (int i = real_places * kColumns / 8 + threadIdx.x; i < shape.places * kColumns / 8;
         i += blockDim.x)
      rows[i] = {};
  }
  FenceForAsyncReaders();
  __syncthreads();
  dependency.Wait();

  const auto patch_row = [&](int row) { return row + shape.rows.Divide(row) * shape.halo_rows; };
  if (warp >= kHaloGradWarps) {  // One warp loads x and one dy, a row to each lane.
    ShrinkRegisters<56>();
    if (warp >= kHaloGradWarps + 2) return;
    const bool of_x = warp == kHaloGradWarps;
    const int row_bytes = of_x ? shape.patch_width * kPixelBytes : width * 2 * kColumns;
    for (int tile = shape.tiles - 1 - team; tile >= 0; tile -= shape.teams, ring.Advance()) {
      const int top = tile * shape.tile_rows, first = of_x ? patch_row(top) : top;
      const int rows = of_x ? patch_row(top + shape.tile_rows - 1) + shape.halo_rows + 1 - first
                            : shape.tile_rows;
      ring.empty().Wait(ring.parity ^ 1);
      if (lane == 0) ring.full().ArriveExpecting(rows * row_bytes);
      __syncwarp();
      for (int i = lane; i < rows; i += 32) {
        int image = first + i;
        const int row = (of_x ? shape.patch_rows : shape.rows).DivMod(image);
        const int column = shape.strips.DivMod(image) * width;
        const uint32_t to = ring.address() + i * row_bytes;
        if (of_x) {
          LoadBox(to, ring.full(), x,
                  int4{group * shape.depth + first_input, column - shape.pad.x, row - shape.pad.y,
                       image});
        } else {
          LoadBox(to + shape.patch_bytes, ring.full(), dy,
                  int4{group * shape.outputs + first_output, column, row, image});
        }
      }
    }
    return;
  }

  GrowRegisters<152>();
  const auto cell = [&](int i) { return first_cell + i * kHaloGradWarps; };
  uint32_t offsets[kCells];  // Of the 16 bytes that this lane names for ldmatrix, from its pixel.
#pragma unroll
  for (int i = 0; i < kCells; ++i) {
    int down = min(cell(i) / kTapCells, shape.taps - 1);
    const int across = shape.taps_across.DivMod(down);
    offsets[i] =
        (down * shape.dilation.y * shape.patch_width + across * shape.dilation.x) * kPixelBytes +
        cell(i) % kTapCells * 32 + lane / 8 % 2 * 16;
  }
  float products[kCells][kColumns / 2] = {};
  for (int tile = shape.tiles - 1 - team; tile >= 0; tile -= shape.teams, ring.Advance()) {
    const int top = tile * shape.tile_rows;
    const uint32_t origin = ring.address() - patch_row(top) * shape.patch_width * kPixelBytes;
    ring.full().Wait(ring.parity);
#pragma unroll 1
    for (int first = 0; first < shape.places; first += 32) {
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        int row = min(first + 16 * step + lane / 16 * 8 + lane % 8, real_places - 1);
        const int column = shape.strip_width.DivMod(row);
        const uint32_t pixel =
            origin + uint32_t(patch_row(top + row) * shape.patch_width + column) * kPixelBytes;
        uint32_t left[kCells][4];
#pragma unroll
        for (int i = 0; i < kCells; ++i)
          LoadMatrices<true>(left[i], Swizzled<kPixelBytes>(pixel + offsets[i]));
        const uint64_t right =
            Factor<Major::kMn, kColumns>(ring.address() + shape.patch_bytes, first / 16 + step);
        BeginProducts();
#pragma unroll
        for (int i = 0; i < kCells; ++i) StartProduct<T, Major::kMn>(products[i], left[i], right);
        CommitProducts();
        AwaitProducts<1>();
      }
    }
    AwaitProducts<0>();
    Free(ring.empty());
  }

  float* gradient = partials + int64_t{team} * shape.weight_count;
#pragma unroll
  for (int i = 0; i < kCells; ++i) {
    Pin(products[i]);
    const int tap = cell(i) / kTapCells;
#pragma unroll
    for (int k = 0; k < kColumns / 2; ++k) {
      const int input = first_input + cell(i) % kTapCells * 16 + k / 2 % 2 * 8 + lane / 4;
      const int output = first_output + k / 4 * 8 + lane % 4 * 2 + k % 2;
      if (tap < shape.taps && input < shape.depth && output < shape.outputs)
        gradient[((group * shape.outputs + output) * shape.taps + tap) * shape.depth + input] =
            products[i][k];
    }
  }
}

}  // namespace caffe::core::cuda::hopper
