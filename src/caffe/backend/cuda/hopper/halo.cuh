// A direct convolution. The TMA loads a tile's pixels once, with their halo, as a patch in shared
// memory; every tap then gathers its left factor from that patch into registers. An im2col load
// would fetch each pixel from the L2 cache once for every tap, which limits narrow layers.
//
// A persistent block has two or three consumer warp groups, each with tiles and a ring of patches
// of its own. They share one ring of weights. NVRTC compiles it for each tiling and epilogue.
#pragma once

#include "caffe/backend/cuda/hopper/halo_shape.cuh"
#include "caffe/backend/cuda/hopper/ring.cuh"
#include "caffe/backend/cuda/hopper/staged_epilogue.cuh"
#include "caffe/backend/cuda/region/device.cuh"

namespace caffe::core::cuda::hopper {

template <typename T, bool kForward, HaloTiling kTiling, int V, typename Finish, typename Before>
class HaloBlock {
  static constexpr int kChunk = kTiling.chunk, kColumns = kTiling.columns;
  static constexpr int kRows = kTiling.rows, kWarpGroups = kTiling.warp_groups;
  static constexpr int kProducts = kRows / 64, kPixelBytes = 2 * kChunk;
  static constexpr int kWeightBytes = kColumns * kPixelBytes;
  /// The data gradient's weights are MN-major, in boxes of this many results.
  static constexpr int kRun = kForward ? kChunk : kColumns < 64 ? kColumns : 64;
  static constexpr Major kMajor = kForward ? Major::kK : Major::kMn;
  /// A chunk is multiplied in two batches, so that one is loaded while the other runs.
  static constexpr int kBatches = kChunk > 16 ? 2 : 1, kBatchParts = kChunk / 16 / kBatches;
  using Part = HaloTables::Part;
  using Products = float[kProducts][kColumns / 2];

 public:
  static constexpr int kConsumers = 128 * kWarpGroups;

  /// Every thread of the block makes one.
  __device__ explicit HaloBlock(const HaloShape& shape) : shape_(shape), team_(blockIdx.x) {
    within_ = shape.group_tiles.DivMod(team_) * kColumns;
    group_ = shape.groups.DivMod(team_);
    Weights().Init(1, 4 * kWarpGroups);
    for (int i = 0; i < kWarpGroups; ++i) Patches(i).Init(1, 4);
    FenceForAsyncReaders();
    __syncthreads();
  }

  __device__ void LoadWeights(const CUtensorMap& map) const {
    Ring ring = Weights();
    for (int tile = FirstTile(0); tile >= 0; tile -= kWarpGroups * shape_.teams) {
      ForEachPatch(0, [&](int chunk, const Part& plane) {
        for (int tap = plane.begin; tap < plane.end; ++tap, ring.Advance()) {
          const int index = shape_.tables.taps[tap].index, term = chunk * kChunk;
          ring.empty().Wait(ring.parity ^ 1);
          ring.full().ArriveExpecting(kWeightBytes);
          if constexpr (kForward) {
            LoadBox(ring.address(), ring.full(), map, int4{term, index, within_, group_});
          } else {
#pragma unroll
            for (int column = 0; column < kColumns; column += kRun) {
              LoadBox(ring.address() + column * kPixelBytes, ring.full(), map,
                      int4{within_ + column, index, term, group_});
            }
          }
        }
      });
      if (shape_.resident) break;
    }
  }

  /// A whole warp calls this, and each lane loads rows of the patch.
  __device__ void LoadPatches(const CUtensorMap& map, int warp_group) const {
    Ring ring = Patches(warp_group);
    const int row_bytes = shape_.patch_width * kPixelBytes;
    for (int tile = FirstTile(warp_group); tile >= 0; tile -= kWarpGroups * shape_.teams) {
      const int first = PatchRow(tile * kRows);
      const int rows = PatchRow(Clamped(tile * kRows + kRows - 1)) + shape_.halo_rows + 1 - first;
      ForEachPatch(EmptyPlanes(tile), [&](int chunk, const Part& plane) {
        ring.empty().Wait(ring.parity ^ 1);
        if (threadIdx.x % 32 == 0) ring.full().ArriveExpecting(rows * row_bytes);
        __syncwarp();
        for (int i = threadIdx.x % 32; i < rows; i += 32) {
          int image = first + i;
          const int y = shape_.patch_rows.DivMod(image);
          const int x = shape_.strips.DivMod(image) * shape_.strip_width.value();
          const int z = shape_.layers.DivMod(image);
          const int3 step = shape_.image_step;
          LoadBox(ring.address() + i * row_bytes, ring.full(), map,
                  int4{group_ * shape_.depth + chunk * kChunk, x * step.x + plane.x,
                       y * step.y + plane.y, z * step.z + plane.z},
                  image);
        }
        ring.Advance();
      });
    }
  }

  __device__ void Compute(int warp_group, const Finish& finisher, const Before& prologue,
                          float* partials) const {
    FillTable(prologue);
    const int first_column = group_ * shape_.group_results + within_;
    StagedEpilogue<T, kColumns, V, Finish> epilogue(finisher, first_column,
                                                    shape_.group_results - within_);
    Ring weights = Weights(), patches = Patches(warp_group);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    int tile = FirstTile(warp_group);
    for (; tile >= 0; tile -= kWarpGroups * shape_.teams) {
      const int first_place = tile * kRows + warp * 16 * kProducts;
      uint32_t starts[kProducts];  // Of the 16 bytes that this lane names for ldmatrix.
#pragma unroll
      for (int i = 0; i < kProducts; ++i) {
        const int place = Clamped(first_place + 16 * i + lane % 16);
        const int column = place - shape_.strip_width.Divide(place) * shape_.strip_width.value();
        const int pixel = (PatchRow(place) - PatchRow(tile * kRows)) * shape_.patch_width + column;
        starts[i] = pixel * kPixelBytes + lane / 16 * 16;
      }
      const unsigned empty = EmptyPlanes(tile);
      for (int i = 0; i < shape_.tables.phase_count; ++i) {
        const Part& phase = shape_.tables.phases[i];
        const int offset = lane < 16 * kProducts ? ResultOffset(first_place + lane, phase) : -1;
        epilogue.template Prefetch<16 * kProducts>(offset);
        Products products = {};
        Multiply(products, phase, empty, starts, weights, patches, prologue,
                 first_place + lane / 4);
        // The last patch, once all four warps have read it, serves for staging the results.
        SyncThreads(2 + warp_group, 128);
        auto* staged =
            reinterpret_cast<float*>(SwizzledMemory() + patches.address() - Weights().memory);
        epilogue.Run(products, offset, {staged + warp * StagedRows<kColumns>::kFloats});
        FenceForAsyncReaders();
        Free(patches.empty());
        patches.Advance();
      }
    }
    // Without a tile in the last round, it must still let the others' weights through.
    if (tile + warp_group * shape_.teams >= 0)
      PassOver(weights, shape_.tables.tap_count * shape_.chunks);
    if (!finisher.Specialized().summed) return;
    const BlockSums<kColumns> sums{reinterpret_cast<float*>(SwizzledMemory()), kConsumers / 32};
    SyncThreads(1, kConsumers);
    epilogue.StageSums(sums);
    SyncThreads(1, kConsumers);
    sums.Write(partials + team_ * 2 * shape_.results + first_column, shape_.group_results - within_,
               shape_.results);
  }

 private:
  static constexpr bool kHasPrologue = !std::is_same_v<Before, NoPrologue>;

  __device__ Ring Weights() const {
    const uint32_t base = SharedAddress(SwizzledMemory());
    return {base, base + shape_.barriers_at, shape_.weight_stages, kWeightBytes, !shape_.resident};
  }
  __device__ Ring Patches(int warp_group) const {
    const int before = warp_group * shape_.patch_stages;
    const Ring weights = Weights();
    return {weights.memory + shape_.patches_at + before * shape_.patch_bytes,
            weights.barriers + (weights.stages + before) * 16, shape_.patch_stages,
            shape_.patch_bytes};
  }

  /// Blocks sweep from the last pixel to the first, which the previous kernel left in the L2 cache.
  __device__ int FirstTile(int warp_group) const {
    return shape_.tiles - 1 - team_ - warp_group * shape_.teams;
  }
  __device__ int Clamped(int place) const { return min(place, shape_.places - 1); }
  /// The first row that a place needs, counted through all strips with their halos.
  __device__ int PatchRow(int place) const {
    const int row = shape_.strip_width.Divide(place);
    return row + shape_.rows.Divide(row) * shape_.halo_rows;
  }

  /// Where a place's result starts; -1 if it lies beyond the edges.
  __device__ int ResultOffset(int place, const Part& phase) const {
    int image = place;
    const int column = shape_.strip_width.DivMod(image);
    const int3 step = shape_.result_step, size = shape_.size;
    const int y = shape_.rows.DivMod(image) * step.y + phase.y;
    const int x =
        (shape_.strips.DivMod(image) * shape_.strip_width.value() + column) * step.x + phase.x;
    const int z = shape_.layers.DivMod(image) * step.z + phase.z;
    if (place >= shape_.places || x >= size.x || y >= size.y || z >= size.z) return -1;
    return (((image * size.z + z) * size.y + y) * size.x + x) * shape_.results;
  }

  /// A bit for each plane whose patch would be all padding, as with a large dilation or in the
  /// first layer of a volume. A whole warp calls this.
  __device__ unsigned EmptyPlanes(int tile) const {
    if (shape_.tables.phases[0].end == 1) return 0;
    int first = shape_.strip_width.Divide(tile * kRows);
    int last = shape_.strip_width.Divide(Clamped(tile * kRows + kRows - 1));
    const Part& plane = shape_.tables.planes[threadIdx.x % 32];
    const int3 step = shape_.image_step, size = shape_.image_size;
    const int top = shape_.rows.DivMod(first) * step.y + plane.y;
    const int bottom = (shape_.rows.DivMod(last) + shape_.halo_rows) * step.y + plane.y;
    const bool above_or_below = first == last && (bottom < 0 || top >= size.y);
    first = shape_.strips.Divide(first);
    const bool one_layer = first == shape_.strips.Divide(last);
    const unsigned z = shape_.layers.DivMod(first) * step.z + plane.z;
    return __ballot_sync(~0U, above_or_below || (one_layer && z >= size.z));
  }

  /// A phase's last patch is loaded even if it is empty, since the results are staged in it.
  __device__ bool Skips(unsigned empty, const Part& phase, int chunk, int plane) const {
    return (empty >> plane & 1) != 0 && (chunk + 1 < shape_.chunks || plane + 1 < phase.end);
  }

  /// Visits a tile's patches in the order in which they are multiplied.
  template <typename Visit>
  __device__ void ForEachPatch(unsigned empty, Visit visit) const {
    for (int i = 0; i < shape_.tables.phase_count; ++i) {
      const Part& phase = shape_.tables.phases[i];
      for (int chunk = 0; chunk < shape_.chunks; ++chunk) {
        for (int plane = phase.begin; plane < phase.end; ++plane) {
          if (!Skips(empty, phase, chunk, plane)) visit(chunk, shape_.tables.planes[plane]);
        }
      }
    }
  }

  __device__ void PassOver(Ring& weights, int stages) const {
    for (int i = 0; i < stages; ++i, weights.Advance()) {
      weights.full().Wait(weights.parity);
      if (!shape_.resident) Free(weights.empty());
    }
  }

  /// Leaves `patches` at the phase's last one, which is not yet freed.
  __device__ void Multiply(Products& products, const Part& phase, unsigned empty,
                           const uint32_t (&starts)[kProducts], Ring& weights, Ring& patches,
                           const Before& prologue, int place) const {
    Barrier previous{0};  // Frees the weights that the products in flight read.
    for (int chunk = 0, plane = phase.begin;;) {
      const Part& taps = shape_.tables.planes[plane];
      if (Skips(empty, phase, chunk, plane)) {
        AwaitProducts<0>();
        if (previous.address != 0) Free(previous);
        previous = {0};
        PassOver(weights, taps.end - taps.begin);
        if (++plane == phase.end) plane = phase.begin, ++chunk;
        continue;
      }
      patches.full().Wait(patches.parity);
#pragma unroll 1
      for (int tap = taps.begin; tap < taps.end; ++tap, weights.Advance()) {
        const uint32_t origin = patches.address() + shape_.tables.taps[tap].pixel * kPixelBytes;
#pragma unroll
        for (int batch = 0; batch < kBatches; ++batch) {
          uint32_t left[kBatchParts][kProducts][4];
#pragma unroll
          for (int k = 0; k < kBatchParts * kProducts; ++k) {
            const int part = batch * kBatchParts + k / kProducts, i = k % kProducts;
            const uint32_t start = origin + starts[i];
            LoadMatrices<false>(left[k / kProducts][i], Swizzled<kPixelBytes>(start) ^ part * 32);
            Transform(left[k / kProducts][i], prologue, place + 16 * i, chunk * kChunk + part * 16);
          }
          if (batch == 0) weights.full().Wait(weights.parity);
          BeginProducts();
#pragma unroll
          for (int k = 0; k < kBatchParts * kProducts; ++k) {
            StartProduct<T, kMajor>(products[k % kProducts], left[k / kProducts][k % kProducts],
                                    Factor<kMajor, kRun, kChunk>(
                                        weights.address(), batch * kBatchParts + k / kProducts));
          }
          CommitProducts();
          AwaitProducts<kBatches - 1>();
          if (batch == 0 && previous.address != 0) Free(previous);
        }
        if (!shape_.resident) previous = weights.empty();
      }
      if (++plane == phase.end) plane = phase.begin, ++chunk;
      if (chunk == shape_.chunks) break;
      Free(patches.empty());
      patches.Advance();
    }
    AwaitProducts<0>();
    if (previous.address != 0) Free(previous);
#pragma unroll
    for (int i = 0; i < kProducts; ++i) Pin(products[i]);
  }

  /// What the prologue needs for each pair of channels.
  __device__ typename Before::State* table() const {
    return reinterpret_cast<typename Before::State*>(SwizzledMemory() + shape_.table_at);
  }
  __device__ void FillTable(const Before& prologue) const {
    if constexpr (kHasPrologue) {
      for (int pair = threadIdx.x; 2 * pair < shape_.depth; pair += kConsumers)
        table()[pair] = prologue.Begin(2 * pair);
      SyncThreads(1, kConsumers);
    }
  }

  /// Takes a left factor through the prologue. Only a 1x1 convolution has one, and there a place is
  /// a pixel.
  __device__ void Transform(uint32_t (&left)[4], const Before& prologue, int place,
                            int first_term) const {
    if constexpr (kHasPrologue) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int term = first_term + i / 2 * 8 + threadIdx.x % 4 * 2;
        const int channel = term < shape_.depth ? term : 0;
        const Pack<T, 2> pair{left[i]};
        float values[2] = {pair[0], pair[1]};
        prologue.Apply(values, table()[channel / 2], Clamped(place + i % 2 * 8), channel);
        left[i] = term < shape_.depth ? Narrow<T>(values).pairs[0] : 0;
      }
    }
  }

  const HaloShape& shape_;
  int team_, group_, within_;
};

template <typename T, bool kForward, HaloTiling kTiling, int V, typename Finish, typename Before>
__global__ void __launch_bounds__(128 * (kTiling.warp_groups + 1), 1)
    HaloKernel(DependentLaunch dependency, const __grid_constant__ CUtensorMap image,
               const __grid_constant__ CUtensorMap weights, const __grid_constant__ HaloShape shape,
               const __grid_constant__ Finish finisher, const __grid_constant__ Before prologue,
               float* partials) {
  using Block = HaloBlock<T, kForward, kTiling, V, Finish, Before>;
  if (threadIdx.x == Block::kConsumers) {
    PrefetchMap(image);
    PrefetchMap(weights);
  }
  const Block block(shape);
  dependency.Wait();
  // The shuffle tells the compiler that the result is uniform across the warp.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (const int producer = warp - Block::kConsumers / 32; producer >= 0) {
    ShrinkRegisters<56>();
    if (producer < kTiling.warp_groups) block.LoadPatches(image, producer);
    if (threadIdx.x == Block::kConsumers + 96) block.LoadWeights(weights);
  } else {
    GrowRegisters<kTiling.warp_groups == 2 ? 224 : 152>();
    block.Compute(warp / 4, finisher, prologue, partials);
  }
}

}  // namespace caffe::core::cuda::hopper
