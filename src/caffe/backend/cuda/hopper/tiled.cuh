// A persistent kernel: each block keeps its channels from start to end, so the epilogue's sums stay
// in registers. Blocks sweep from the last pixel to the first, because the previous kernel left the
// last pixels in the L2 cache.
#pragma once

#include "caffe/backend/cuda/hopper/pipeline.cuh"
#include "caffe/backend/cuda/region/device.cuh"

namespace caffe::core::cuda::hopper {

inline constexpr int kTileRows = 2 * kBox;
/// The producer thread occupies a whole warp group, which gives its registers to the consumers.
inline constexpr int kTiledThreads = 2 * kConsumerThreads;

/// Each warp stages eight rows at a time.
template <int kRight>
using TiledPipeline = Pipeline<2, kRight, 4 * 8 * kRight * kBox * sizeof(float)>;

struct TiledShape {
  Windows windows;
  int places, results, group_results, taps;
  /// A block's number is (team, group, tile of the group's channels).
  Divisor group_tiles, groups;
  int teams, row_tiles;
  /// The second product of a JoinedProducts: its boxes of channels, and its bias.
  int joined_units;
  const void* joined_bias;
};

struct TiledMaps {
  CUtensorMap image, weights, addend, partner, joined_image, joined_weights;
};

template <typename T, bool kForward, int kRight, typename Finish>
struct TiledBlock {
  static constexpr int kColumns = kRight * kBox;
  static constexpr int kLanesAcross = kColumns / 8;
  static constexpr int kPasses = 8 * kLanesAcross / 32;

  __device__ TiledBlock(const TiledShape& shape, const Finish& finisher)
      : shape(shape), finisher(finisher), team(blockIdx.x) {
    within = shape.group_tiles.DivMod(team) * kColumns;
    group = shape.groups.DivMod(team);
  }

  __device__ bool has_addend() const { return finisher.addend != nullptr; }
  __device__ bool has_partner() const { return !kForward && finisher.partner.memory != nullptr; }
  __device__ int first_column() const { return group * shape.group_results + within; }
  __device__ int last_tile() const { return shape.row_tiles - 1 - team; }

  __device__ void LoadTiles(const TiledMaps& maps) {
    for (int tile = last_tile(); tile >= 0; tile -= shape.teams) {
      const int2 origin{first_column(), tile * kTileRows};
      const int4 corner = shape.windows.Corner(origin.y, group);
      for (int unit = 0; unit < shape.windows.units; ++unit) {
        pipeline.Fill([&](uint32_t left, uint32_t right, Barrier full) {
          shape.windows.Load(left, full, maps.image, corner, unit);
          int tap = unit;
          const int term = shape.windows.chunks.DivMod(tap) * kBox;
#pragma unroll
          for (int j = 0; j < kRight; ++j) {
            const int column = within + j * kBox;
            LoadBox(right + j * kBoxBytes, full, maps.weights,
                    kForward ? int4{term, tap, column, group}
                             : int4{column, shape.taps - 1 - tap, term, group});
          }
        });
      }
      for (int unit = 0; !kForward && unit < shape.joined_units; ++unit) {
        pipeline.Fill([&](uint32_t left, uint32_t right, Barrier full) {
          LoadBox(left, full, maps.joined_image, int2{unit * kBox, origin.y});
#pragma unroll
          for (int j = 0; j < kRight; ++j)
            LoadBox(right + j * kBoxBytes, full, maps.joined_weights,
                    int2{unit * kBox, within + j * kBox});
        });
      }
      if (has_addend()) LoadOperand(maps.addend, origin);
      if (has_partner()) LoadOperand(maps.partner, origin);
    }
  }

  /// What the epilogue reads comes through the ring too, a stage for each tensor.
  __device__ void LoadOperand(const CUtensorMap& map, int2 origin) {
    const auto load = [&](uint32_t to, uint32_t, Barrier full) {
#pragma unroll
      for (int j = 0; j < kRight; ++j)
        LoadBox(to + 2 * j * kBoxBytes, full, map, int2{origin.x + j * kBox, origin.y});
    };
    pipeline.Fill(load, 2 * kRight * kBoxBytes);
  }

  __device__ Pack<T, 8> ReadOperand(bool present, int stage, int row, int eight) const {
    const unsigned char* box = pipeline.contents(stage) + eight / 8 * 2 * kBoxBytes;
    return LoadIf<8>(present,
                     reinterpret_cast<const T*>(box) + row * kBox + ((eight ^ row) & 7) * 8);
  }

  /// The row of the tile that this thread finishes in a pass over one of its warp's four parts.
  __device__ static int RowOf(int part, int pass) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    return part / 2 * kBox + warp * 16 + part % 2 * 8 + pass * (32 / kLanesAcross) +
           lane / kLanesAcross;
  }

  __device__ void ComputeTiles(float* partials) {
    const int eight = threadIdx.x % kLanesAcross;
    const int column = first_column() + eight * 8;
    const bool real = within + eight * 8 < shape.group_results;
    const auto bias = finisher.template Bias<8>(real ? column : 0);
    const StagedRows<kColumns> staged{pipeline.scratch() + threadIdx.x / 32 * 8 * kColumns};
    const Pack<T, 8> joined_bias = LoadIf<8>(!kForward && real && shape.joined_bias != nullptr,
                                             static_cast<const T*>(shape.joined_bias) + column);
    Sums<2, 8> sums{};
    for (int tile = last_tile(); tile >= 0; tile -= shape.teams) {
      const int rows = real ? shape.places - tile * kTileRows : 0;
      const auto offset = [&](int row) {
        return (tile * kTileRows + row) * shape.results + column;
      };
      unsigned gates[4 * kPasses];
#pragma unroll
      for (int i = 0; i < 4 * kPasses; ++i) {
        const int row = RowOf(i / kPasses, i % kPasses);
        gates[i] = !kForward && row < rows ? finisher.GateByte(offset(row)) : 0;
      }
      PrefetchGate(tile - shape.teams);

      typename TiledPipeline<kRight>::Tile products;
      pipeline.template Multiply<T, Major::kK, kForward ? Major::kK : Major::kMn>(
          products, shape.windows.units);
      if (!kForward && shape.joined_units > 0)
        pipeline.template Multiply<T, Major::kK, Major::kK>(products, shape.joined_units,
                                                            /*adds=*/true);
      const int addend = has_addend() ? pipeline.Take() : 0;
      const int partner = has_partner() ? pipeline.Take() : 0;
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        staged.Write(products[part / 2], part % 2);
#pragma unroll
        for (int pass = 0; pass < kPasses; ++pass) {
          const int row = RowOf(part, pass);
          float values[8];
          staged.Read(row % 8, 8 * eight, values);
#pragma unroll
          for (int i = 0; !kForward && i < 8; ++i) values[i] += joined_bias[i];
          const FinisherRow<T, 8> operands{ReadOperand(has_addend(), addend, row, eight),
                                           ReadOperand(has_partner(), partner, row, eight),
                                           gates[part * kPasses + pass]};
          if (row < rows) finisher.Finish(values, bias, operands, offset(row), sums);
        }
        __syncwarp();
      }
      if (has_addend()) pipeline.Free(addend);
      if (has_partner()) pipeline.Free(partner);
    }
    if (finisher.summed) WriteSums(sums, partials);
  }

  __device__ void PrefetchGate(int tile) const {
    const int row = tile * kTileRows + threadIdx.x;
    if (!kForward && finisher.gate != nullptr && tile >= 0 && row < shape.places)
      Prefetch(finisher.gate + (row * shape.results + first_column()) / 8);
  }

  __device__ void WriteSums(const Sums<2, 8>& sums, float* partials) const {
    const BlockSums<kColumns> block{pipeline.scratch(), kConsumerThreads / 32};
    SyncConsumers();
    block.template Stage<kLanesAcross>(sums, threadIdx.x % kLanesAcross * 8);
    SyncConsumers();
    block.Write(partials + team * 2 * shape.results + first_column(), shape.group_results - within,
                shape.results);
  }

  const TiledShape& shape;
  const Finish& finisher;
  TiledPipeline<kRight> pipeline;
  int team, group, within;
};

template <typename T, bool kForward, int kRight, typename Finish>
__global__ void __launch_bounds__(kTiledThreads, kBlocksAtOnce)
    TiledKernel(DependentLaunch dependency, const __grid_constant__ TiledMaps maps,
                const __grid_constant__ TiledShape shape, const __grid_constant__ Finish finisher,
                float* partials) {
  if (threadIdx.x == kConsumerThreads) {
    PrefetchMap(maps.image);
    PrefetchMap(maps.weights);
  }
  TiledBlock<T, kForward, kRight, Finish> block(shape, finisher);
  dependency.Wait();
  if (IsProducerWarp()) {
    ShrinkRegisters<32>();
    if (threadIdx.x == kConsumerThreads) block.LoadTiles(maps);
  } else {
    GrowRegisters<224>();
    block.ComputeTiles(partials);
  }
}

}  // namespace caffe::core::cuda::hopper
