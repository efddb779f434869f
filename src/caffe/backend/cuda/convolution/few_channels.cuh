// Convolutions with a *narrow* image of a few channels, such as a net's first, and a *wide* one. In
// a channels-last image, a row of the kernel's window is a run of neighbouring elements. Each
// thread loads its terms of a tensor-core product straight from those runs, through the L1 cache,
// so no rearranged copy of the image is made. NVRTC compiles these kernels for each size of window.
#pragma once

#include "caffe/backend/cuda/mma.cuh"
#include "caffe/backend/cuda/region/device.cuh"

namespace caffe::core::cuda {

/// One block runs on each multiprocessor, with as many threads as the registers allow.
inline constexpr int kFewChannelGradThreads = 384;
__host__ __device__ constexpr int FewChannelThreads(int columns) {
  return columns > 32 ? 384 : 512;
}

/// The compile-time part of a problem.
struct NarrowWindow {
  int channels, layers, rows, columns;
  /// How many elements a thread loads at once: 2 if all runs can start at an even one. A run then
  /// has `skipped` elements, 0 or 1, before its first term.
  int unit, skipped;
  /// Whether the narrow image is y, which the flipped kernel slides over.
  bool transposed;

  __host__ __device__ constexpr int run() const { return columns * channels; }
  __host__ __device__ constexpr int runs() const { return layers * rows; }
  /// A *slot* is one load by each of four neighbouring threads.
  __host__ __device__ constexpr int run_slots() const {
    return (run() + skipped - 1) / (4 * unit) + 1;
  }
  /// How many products of 16 terms so many runs take.
  __host__ __device__ constexpr int Steps(int count) const {
    return (count * run_slots() * unit + 3) / 4;
  }
};

/// Axes x, y and z are the elements of a row, the rows and the layers.
struct FewChannelShape {
  /// Of the wide image, whose pixels are the *places* of the window.
  Divisor columns, rows, layers;
  int places, channels;
  /// Of the narrow image.
  int3 size, stride, origin;
  int elements;
  float elements_per_place;
};

/// The window at one place, from which the kRuns runs from `first_run` on are read.
template <typename T, NarrowWindow kWindow, int kRuns>
class NarrowPatch {
 public:
  static constexpr int kSteps = kWindow.Steps(kRuns);

  NarrowPatch() = default;
  __device__ NarrowPatch(const FewChannelShape& shape, const T* image, int place, int first_run) {
    const int3 stride = shape.stride, origin = shape.origin, size = shape.size;
    const int x =
        shape.columns.DivMod(place) * stride.x + origin.x + threadIdx.x % 4 * kWindow.unit;
    const int y = shape.rows.DivMod(place) * stride.y + origin.y;
    const int z = kWindow.layers > 1 ? shape.layers.DivMod(place) * stride.z + origin.z : 0;
    corner_ = image + (((place * size.z + z) * size.y + y) * size.x + x);
    const auto rows_below = [&](int end) { return (1U << min(max(end, 0), kWindow.rows)) - 1; };
    const unsigned rows = rows_below(size.y - y) & ~rows_below(-y);
    unsigned runs = 0;
#pragma unroll
    for (int i = 0; i < kWindow.layers; ++i)
      runs |= kWindow.layers == 1 || static_cast<unsigned>(z + i) < size.z
                  ? rows << i * kWindow.rows
                  : 0;
#pragma unroll
    for (int slot = 0; slot < kWindow.run_slots(); ++slot) {
      const bool inside = Element(slot, threadIdx.x % 4) < kWindow.run() &&
                          static_cast<unsigned>(x + slot * 4 * kWindow.unit) < size.x;
      inside_[slot] = inside ? runs >> first_run : 0;
    }
  }

  /// This thread's two terms among the `eight`-th eight.
  __device__ uint32_t Terms(const FewChannelShape& shape, int first_run, int eight) const {
    if constexpr (kWindow.unit == 1) {
      return Slot<uint16_t>(shape, first_run, 2 * eight) |
             Slot<uint16_t>(shape, first_run, 2 * eight + 1) << 16;
    }
    // What a run skips is another pixel's, and a weight of 0 would not cancel an infinity.
    const int element = Element(eight, threadIdx.x % 4);
    return Slot<uint32_t>(shape, first_run, eight) &
           ((element >= 0 ? 0xFFFFU : 0) | (element + 1 < kWindow.run() ? 0xFFFF0000U : 0));
  }

  /// Which weight of the wide `channel` is the `term`-th among the `eight`-th eight; -1 if none is.
  __device__ static int Weight(int channel, int channels, int first_run, int eight, int term) {
    const int slot = kWindow.unit == 2 ? eight : 2 * eight + term % 2;
    const int element = Element(slot, term / 2) + (kWindow.unit == 2 ? term % 2 : 0);
    const int run = first_run + slot / kWindow.run_slots();
    if (run >= min(first_run + kRuns, kWindow.runs()) || element < 0 || element >= kWindow.run() ||
        channel >= channels) {
      return -1;
    }
    if (!kWindow.transposed) return (channel * kWindow.runs() + run) * kWindow.run() + element;
    constexpr int kTaps = kWindow.runs() * kWindow.columns;
    const int tap = kTaps - 1 - (run * kWindow.columns + element / kWindow.channels);
    return (element % kWindow.channels * kTaps + tap) * channels + channel;
  }

 private:
  /// The first element of its run that one of the four threads loads in a slot.
  __device__ static int Element(int slot, int thread) {
    return (slot % kWindow.run_slots() * 4 + thread) * kWindow.unit - kWindow.skipped;
  }

  template <typename Word>
  __device__ uint32_t Slot(const FewChannelShape& shape, int first_run, int slot) const {
    if (slot / kWindow.run_slots() >= kRuns) return 0;
    const int own = slot / kWindow.run_slots(), run = first_run + own,
              along = slot % kWindow.run_slots();
    const T* row =
        corner_ + (run / kWindow.rows * shape.size.y + run % kWindow.rows) * shape.size.x;
    return inside_[along] >> own & 1
               ? *reinterpret_cast<const Word*>(row + along * 4 * kWindow.unit)
               : 0;
  }

  const T* corner_;
  /// For each slot of a run, a bit for each run in which it lies inside the image.
  unsigned inside_[kWindow.run_slots()];
};

/// All blocks sweep both images together, so this is about what a later place will read.
template <typename T>
__device__ void PrefetchNarrow(const FewChannelShape& shape, const T* image, int place) {
  if (place >= 0)
    Prefetch(image + min(static_cast<int>(place * shape.elements_per_place), shape.elements - 1));
}

/// The products' columns are so ordered that a thread has eight neighbouring channels of each 32.
__device__ inline int ChannelOfColumn(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column / 8 % 4 * 2 + column % 2;
}

/// The wide image from the narrow one. A warp takes 32 places at a time, and blockIdx.y is the tile
/// of kColumns channels.
template <typename T, NarrowWindow kWindow, int kColumns, typename Finish>
__global__ void __launch_bounds__(FewChannelThreads(kColumns), 1)
    FewChannelKernel(DependentLaunch dependency, const __grid_constant__ FewChannelShape shape,
                     const T* narrow, const T* weights, const __grid_constant__ Finish generated,
                     float* partials) {
  using Patch = NarrowPatch<T, kWindow, kWindow.runs()>;
  constexpr int kBlock = FewChannelThreads(kColumns), kSixteens = kColumns / 16,
                kPacks = kColumns / 32;
  __shared__ Pack<T, 8> factors[Patch::kSteps][kSixteens][32];
  __shared__ float warp_sums[kBlock / 32 * BlockSums<kColumns>::kWarpFloats];
  const int lane = threadIdx.x % 32, first_channel = blockIdx.y * kColumns;
  dependency.Wait();
  for (int i = threadIdx.x; i < sizeof(factors) / sizeof(T); i += kBlock) {
    const int matrix = i / 64 % 4, step = i / 256 / kSixteens;
    const int column = i / 256 % kSixteens * 16 + matrix / 2 * 8 + i / 8 % 8;
    const int weight = Patch::Weight(first_channel + ChannelOfColumn(column), shape.channels, 0,
                                     2 * step + matrix % 2, i % 8);
    reinterpret_cast<T*>(factors)[i] = weight >= 0 ? weights[weight] : T(0.F);
  }
  __syncthreads();

  const Finish finisher = generated.Specialized();
  const auto channel = [&](int pack) { return first_channel + 32 * pack + lane % 4 * 8; };
  decltype(finisher.template Bias<8>(0)) states[kPacks];
#pragma unroll
  for (int p = 0; p < kPacks; ++p)
    states[p] = finisher.template Bias<8>(channel(p) < shape.channels ? channel(p) : 0);
  Sums<2, 8> sums[kPacks]{};

  const int round = gridDim.x * kBlock;
  for (int first = (shape.places - 1 & ~31) - (blockIdx.x * kBlock + threadIdx.x - lane);
       first >= 0; first -= round) {
    PrefetchNarrow(shape, narrow, first + lane - 2 * round);
    const auto place = [&](int row) { return first + 8 * row + lane / 4; };
    Patch patches[4];
#pragma unroll
    for (int row = 0; row < 4; ++row)
      patches[row] = {shape, narrow, min(place(row), shape.places - 1), 0};
    float products[2][kSixteens][2][4] = {};
#pragma unroll
    for (int step = 0; step < Patch::kSteps; ++step) {
      uint32_t left[2][4];
#pragma unroll
      for (int k = 0; k < 8; ++k)
        left[k / 4][k % 4] = patches[k / 4 * 2 + k % 2].Terms(shape, 0, 2 * step + k / 2 % 2);
#pragma unroll
      for (int j = 0; j < kSixteens; ++j) {
        uint32_t right[4];
        LoadMatrices<false>(right, &factors[step][j][lane]);
        AddProduct<T>(products[0][j], left[0], right);
        AddProduct<T>(products[1][j], left[1], right);
      }
    }
#pragma unroll
    for (int k = 0; k < 4 * kPacks; ++k) {
      const int row = k / kPacks, p = k % kPacks, offset = place(row) * shape.channels + channel(p);
      if (place(row) >= shape.places || channel(p) >= shape.channels) continue;
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i)
        values[i] = products[row / 2][2 * p + i / 4][i / 2 % 2][row % 2 * 2 + i % 2];
      finisher.Finish(values, states[p], finisher.template Read<8>(offset), offset, sums[p]);
    }
  }
  if (!finisher.summed) return;
  const BlockSums<kColumns> block{warp_sums, kBlock / 32};
#pragma unroll
  for (int p = 0; p < kPacks; ++p) block.template Stage<4>(sums[p], channel(p) - first_channel);
  __syncthreads();
  block.Write(partials + blockIdx.x * 2 * shape.channels + first_channel,
              shape.channels - first_channel, shape.channels);
}

/// The weights' gradient, of which each block writes a partial sum. A block's warps form teams that
/// take 16 places at a time; each warp of a team has kRuns of the window's runs.
template <typename T, NarrowWindow kWindow, int kColumns, int kRuns>
__global__ void __launch_bounds__(kFewChannelGradThreads, 1)
    FewChannelGradKernel(DependentLaunch dependency, const __grid_constant__ FewChannelShape shape,
                         const T* narrow, const T* wide, float* partials) {
  using Patch = NarrowPatch<T, kWindow, kRuns>;
  constexpr int kTeamWarps = (kWindow.runs() - 1) / kRuns + 1, kPacks = kColumns / 32;
  constexpr int kTeams = kFewChannelGradThreads / 32 / kTeamWarps;
  const int lane = threadIdx.x % 32, team = threadIdx.x / 32 / kTeamWarps;
  const int first_run = threadIdx.x / 32 % kTeamWarps * kRuns;
  const int first_channel = blockIdx.y * kColumns;
  dependency.Wait();

  float products[Patch::kSteps][2 * kPacks][2][4] = {};
  const int round = gridDim.x * kTeams * 16;
  int first = (shape.places - 1 & ~15) - static_cast<int>(blockIdx.x * kTeams + team) * 16;
  for (; team < kTeams && first >= 0; first -= round) {
    if (const int later = first + lane / 2 - 4 * round; later >= 0 && first_run == 0) {
      PrefetchNarrow(shape, narrow, later);
      Prefetch(wide + min(later * shape.channels + first_channel + lane % 2 * 16 * kPacks,
                          (later + 1) * shape.channels - 1));
    }
    uint32_t left[2 * kPacks][4], right[Patch::kSteps][4];
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const int place = first + 8 * lower + lane / 4;
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        const int channel = first_channel + 32 * p + lane % 4 * 8;
        const Pack<T, 8> pack = LoadIf<8>(place < shape.places && channel < shape.channels,
                                          wide + (place * shape.channels + channel));
#pragma unroll
        for (int i = 0; i < 4; ++i) left[2 * p + i / 2][2 * lower + i % 2] = pack.pairs[i];
      }
      const Patch patch(shape, narrow, min(place, shape.places - 1), first_run);
#pragma unroll
      for (int eight = 0; eight < 2 * Patch::kSteps; ++eight)
        right[eight / 2][eight % 2 * 2 + lower] = patch.Terms(shape, first_run, eight);
    }
    // The sum runs over the places, so both factors are transposed.
#pragma unroll
    for (int k = 0; k < 8 * kPacks; ++k) left[k / 4][k % 4] = Transposed(left[k / 4][k % 4]);
#pragma unroll
    for (int step = 0; step < Patch::kSteps; ++step) {
#pragma unroll
      for (uint32_t& matrix : right[step]) matrix = Transposed(matrix);
#pragma unroll
      for (int i = 0; i < 2 * kPacks; ++i) AddProduct<T>(products[step][i], left[i], right[step]);
    }
  }

  // The teams add up their sums in turn, and the first writes them.
  constexpr int kSums = sizeof(products) / sizeof(float);
  extern __shared__ float team_sums[];
  float* own = team_sums + threadIdx.x / 32 % kTeamWarps * kSums * 32 + lane;
  float* gradient = partials + blockIdx.x * shape.channels * kWindow.runs() * kWindow.run();
  for (int turn = kTeams - 1; turn >= 0; --turn) {
    if (team == turn) {
#pragma unroll
      for (int k = 0; k < kSums; ++k) {
        const float before = turn == kTeams - 1 ? 0 : own[32 * k];
        own[32 * k] = before + products[k / 16 / kPacks][k / 8 % (2 * kPacks)][k / 4 % 2][k % 4];
      }
    }
    __syncthreads();
  }
  for (int k = team; k < kSums && team < kTeams; k += kTeams) {
    const int column = k / 8 % (2 * kPacks) * 16 + k / 2 % 2 * 8 + lane / 4;
    const int weight =
        Patch::Weight(first_channel + ChannelOfColumn(column), shape.channels, first_run,
                      k / 16 / kPacks * 2 + k / 4 % 2, lane % 4 * 2 + k % 2);
    if (weight >= 0) gradient[weight] = own[32 * k];
  }
}

}  // namespace caffe::core::cuda
