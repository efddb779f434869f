// Convolutions with a *narrow* image of a few channels, such as a net's first, and a *wide* one. In
// a channels-last image, a row of the kernel's window is a *run* of neighbouring elements. A warp
// copies the rows that 16 neighbouring windows need into shared memory, and each thread picks its
// terms of a tensor-core product out of them, so no rearranged copy of the image is made. NVRTC
// compiles these kernels for each size of window.
#pragma once

#include "caffe/backend/cuda/mma.cuh"
#include "caffe/backend/cuda/region/device.cuh"

namespace caffe::core::cuda {

/// One block runs on each multiprocessor, with as many threads as the registers allow.
inline constexpr int kFewChannelGradWarps = 12, kFewChannelGradStages = 4;
__host__ __device__ constexpr int FewChannelThreads(int columns) {
  return columns > 32 ? 384 : 512;
}

/// The compile-time part of a problem.
struct NarrowWindow {
  int channels, layers, rows, columns;
  /// The elements from one window to the next of a row.
  int step;
  /// How many elements are copied at once, and how many a copy has before the first window.
  int copied, skipped;
  /// Whether the narrow image is y, which the flipped kernel slides over.
  bool transposed;

  __host__ __device__ constexpr int run() const { return columns * channels; }
  __host__ __device__ constexpr int runs() const { return layers * rows; }
  /// The elements of a row in shared memory.
  __host__ __device__ constexpr int pitch() const {
    return (skipped + 15 * step + 7) / 8 * 8 + run() / 8 * 8 + 8;
  }

  /// A thread loads two terms at once if every run can start at an even element. That may be one
  /// `early`. A *slot* is one load by each of four neighbouring threads.
  __host__ __device__ constexpr int unit() const { return 2 - step % 2; }
  __host__ __device__ constexpr int early() const { return skipped % unit(); }
  __host__ __device__ constexpr int run_slots() const {
    return (run() + early() - 1) / (4 * unit()) + 1;
  }
  /// How many products of 16 terms a window takes.
  __host__ __device__ constexpr int products() const {
    return (runs() * run_slots() * unit() + 3) / 4;
  }

  /// In the weights' gradient, the eights of columns that a run takes, and the sixteens of several.
  __host__ __device__ constexpr int run_eights() const { return (run() + 7) / 8; }
  __host__ __device__ constexpr int Sixteens(int count) const {
    return (count * run_eights() + 1) / 2;
  }

  /// Which weight joins an `element` of a run to one of the `wide` channels; -1 if none does.
  __device__ constexpr int Weight(int channel, int wide, int which_run, int element) const {
    if (which_run >= runs() || element < 0 || element >= run() || channel >= wide) return -1;
    if (!transposed) return (channel * runs() + which_run) * run() + element;
    const int taps = runs() * columns, tap = which_run * columns + element / channels;
    return (element % channels * taps + taps - 1 - tap) * wide + channel;
  }
};

/// Axes x, y and z are the elements of a row, the rows and the layers.
struct FewChannelShape {
  /// Of the wide image, whose rows are cut into *segments* of 16 pixels.
  Divisor row_segments, rows, layers;
  int width, segments, channels;
  /// Of the narrow image.
  int3 size, stride, origin;
};

/// Its first pixel in the wide image, and how many of its 16 exist.
struct Segment {
  int first, count;
};

/// Starts to copy kCount elements from `offset` in a tensor into shared memory, or zeros.
template <int kCount, typename T>
__device__ void StartCopy(T* to, const T* tensor, int offset, bool inside) {
  if constexpr (kCount == 1) {
    *to = LoadIf<1>(inside, tensor + offset).at[0];
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(SharedAddress(to)),
                 "l"(tensor + (inside ? offset : 0)), "n"(2 * kCount), "r"(inside ? 2 * kCount : 0)
                 : "memory");
  }
}

/// Ends a group of the warp's copies, and waits for all but the last kPending groups.
template <int kPending>
__device__ void AwaitCopies() {
  asm volatile("cp.async.commit_group;\ncp.async.wait_group %0;" ::"n"(kPending) : "memory");
  __syncwarp();
}

/// A warp starts to copy the rows of a segment's windows, with zeros for the padding.
template <NarrowWindow kWindow, typename T>
__device__ Segment StageSegment(const FewChannelShape& shape, const T* image, int index, T* to) {
  if (static_cast<unsigned>(index) >= shape.segments) return {0, 0};
  constexpr int kCopied = kWindow.copied, kRowCopies = kWindow.pitch() / kCopied;
  const int3 size = shape.size;
  const int column = shape.row_segments.DivMod(index) * 16, first = index * shape.width + column;
  const int left = column * kWindow.step + shape.origin.x;
  const int top = shape.rows.DivMod(index) * shape.stride.y + shape.origin.y;
  const int front =
      kWindow.layers > 1 ? shape.layers.DivMod(index) * shape.stride.z + shape.origin.z : 0;
#pragma unroll 6
  for (int start = 0; start < kWindow.runs() * kRowCopies; start += 32) {
    const unsigned i = start + threadIdx.x % 32, run = i / kRowCopies;
    if (run >= kWindow.runs()) break;
    const unsigned x = left + i % kRowCopies * kCopied;
    const unsigned y = top + (kWindow.layers > 1 ? run % kWindow.rows : run);
    const unsigned z = kWindow.layers > 1 ? front + run / kWindow.rows : 0;
    StartCopy<kCopied>(to + i * kCopied, image, ((index * size.z + z) * size.y + y) * size.x + x,
                       x < size.x && y < size.y && z < size.z);
  }
  return {first, shape.width - column};
}

template <typename T>
__device__ T* FewChannelMemory() {
  extern __shared__ uint4 few_channel_memory[];
  return reinterpret_cast<T*>(few_channel_memory);
}

__device__ inline uint32_t PairOf(const void* low, const void* high) {
  return __byte_perm(*static_cast<const uint16_t*>(low), *static_cast<const uint16_t*>(high),
                     0x5410);
}

/// The run and the element of it that is the `term`-th among a window's `eight`-th eight terms.
template <NarrowWindow kWindow>
__device__ int2 TermOf(int eight, int term) {
  constexpr int kUnit = kWindow.unit(), kSlots = kWindow.run_slots();
  const int slot = kUnit == 2 ? eight : 2 * eight + term % 2;
  return {slot / kSlots,
          slot % kSlots * 4 * kUnit + (kUnit == 2 ? term : term / 2) - kWindow.early()};
}

/// This thread's two terms among those eight, of the window that starts at `window`.
template <NarrowWindow kWindow, typename T>
__device__ uint32_t LoadTerms(const T* window, int eight) {
  const int2 low = TermOf<kWindow>(eight, threadIdx.x % 4 * 2);
  const int2 high = TermOf<kWindow>(eight, threadIdx.x % 4 * 2 + 1);
  if (low.x >= kWindow.runs()) return 0;
  const auto address = [&](int2 term) {
    return window + min(term.x, kWindow.runs() - 1) * kWindow.pitch() + term.y;
  };
  const uint32_t pair = kWindow.unit() == 2 ? *reinterpret_cast<const uint32_t*>(address(low))
                                            : PairOf(address(low), address(high));
  // What lies beside a run is another pixel's, and a weight of 0 would not cancel an infinity.
  const auto real = [](int2 term) {
    return term.x < kWindow.runs() && static_cast<unsigned>(term.y) < kWindow.run();
  };
  return pair & ((real(low) ? 0xFFFFU : 0) | (real(high) ? 0xFFFF0000U : 0));
}

/// The wide image from the narrow one. A warp takes two segments at a time, and blockIdx.y is the
/// tile of kColumns channels. Shared memory holds the weights, and then each warp's four segments.
template <typename T, NarrowWindow kWindow, int kColumns, typename Finish>
__global__ void __launch_bounds__(FewChannelThreads(kColumns), 1)
    FewChannelKernel(DependentLaunch dependency, const __grid_constant__ FewChannelShape shape,
                     const T* narrow, const T* weights, const __grid_constant__ Finish generated,
                     float* partials) {
  constexpr int kWarps = FewChannelThreads(kColumns) / 32, kSixteens = kColumns / 16,
                kPacks = kColumns / 32;
  constexpr int kFactors = kWindow.products() * 16 * kColumns,
                kStaged = kWindow.runs() * kWindow.pitch();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, first_channel = blockIdx.y * kColumns;
  T* const factors = FewChannelMemory<T>();
  T* const staged = factors + kFactors + warp * 4 * kStaged;
  Segment next[2];
  const auto stage = [&](int pair, int side) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      next[i] =
          StageSegment<kWindow>(shape, narrow, 2 * pair + i, staged + (2 * side + i) * kStaged);
    AwaitCopies<1>();
  };
  int pair = (shape.segments - 1) / 2 - static_cast<int>(blockIdx.x * kWarps + warp);
  dependency.Wait();
  stage(pair, 0);
#pragma unroll 8
  for (int i = threadIdx.x; i < kFactors; i += 32 * kWarps) {
    // The products' columns are so ordered that a thread has eight neighbouring channels of
    // each 32.
    const int matrix = i / 64 % 4, eight = i / 256 % kSixteens * 2 + matrix / 2, within = i / 8 % 8;
    const int channel = eight / 4 * 32 + within / 2 * 8 + eight % 4 * 2 + within % 2;
    const int2 term = TermOf<kWindow>(i / 256 / kSixteens * 2 + matrix % 2, i % 8);
    const int weight = kWindow.Weight(first_channel + channel, shape.channels, term.x, term.y);
    factors[i] = LoadIf<1>(weight >= 0, weights + weight).at[0];
  }
  __syncthreads();

  const Finish finisher = generated.Specialized();
  const auto channel = [&](int pack) { return first_channel + 32 * pack + lane % 4 * 8; };
  decltype(finisher.template Bias<8>(0)) states[kPacks];
#pragma unroll
  for (int p = 0; p < kPacks; ++p)
    states[p] = finisher.template Bias<8>(channel(p) < shape.channels ? channel(p) : 0);
  Sums<2, 8> sums[kPacks]{};

  for (int side = 0; pair >= 0; side ^= 1) {
    const Segment segments[2] = {next[0], next[1]};
    __syncwarp();
    stage(pair -= gridDim.x * kWarps, side ^ 1);
    const T* window = staged + 2 * side * kStaged + kWindow.skipped + lane / 4 * kWindow.step;
    float products[2][kSixteens][2][4] = {};
#pragma unroll
    for (int step = 0; step < kWindow.products(); ++step) {
      uint32_t left[2][4];
#pragma unroll
      for (int k = 0; k < 8; ++k)
        left[k / 4][k % 4] = LoadTerms<kWindow>(window + k / 4 * kStaged + k % 2 * 8 * kWindow.step,
                                                2 * step + k / 2 % 2);
#pragma unroll
      for (int j = 0; j < kSixteens; ++j) {
        uint32_t right[4];
        LoadMatrices<false>(right, factors + (step * kSixteens + j) * 256 + lane * 8);
        AddProduct<T>(products[0][j], left[0], right);
        AddProduct<T>(products[1][j], left[1], right);
      }
    }
#pragma unroll
    for (int k = 0; k < 4 * kPacks; ++k) {
      const int i = k / kPacks / 2, lower = k / kPacks % 2, p = k % kPacks,
                pixel = 8 * lower + lane / 4;
      if (pixel >= segments[i].count || channel(p) >= shape.channels) continue;
      const int offset = (segments[i].first + pixel) * shape.channels + channel(p);
      float values[8];
#pragma unroll
      for (int c = 0; c < 8; ++c)
        values[c] = products[i][2 * p + c / 4][c / 2 % 2][2 * lower + c % 2];
      finisher.Finish(values, states[p], finisher.template Read<8>(offset), offset, sums[p]);
    }
  }
  if (!finisher.summed) return;
  __shared__ float warp_sums[kWarps * BlockSums<kColumns>::kWarpFloats];
  const BlockSums<kColumns> block{warp_sums, kWarps};
#pragma unroll
  for (int p = 0; p < kPacks; ++p) block.template Stage<4>(sums[p], channel(p) - first_channel);
  __syncthreads();
  block.Write(partials + blockIdx.x * 2 * shape.channels + first_channel,
              shape.channels - first_channel, shape.channels);
}

/// The weights' gradient, of which each block writes a partial sum. In each round, every warp
/// copies a segment of both images into a stage of shared memory. The warps then multiply in teams,
/// of which each member has kRuns of the window's runs. In the end, that memory holds one team's
/// sums.
template <typename T, NarrowWindow kWindow, int kColumns, int kRuns>
__global__ void __launch_bounds__(32 * kFewChannelGradWarps, 1)
    FewChannelGradKernel(DependentLaunch dependency, const __grid_constant__ FewChannelShape shape,
                         const T* narrow, const T* wide, float* partials) {
  constexpr int kWarps = kFewChannelGradWarps, kStages = kFewChannelGradStages;
  constexpr int kTeamWarps = (kWindow.runs() - 1) / kRuns + 1, kTeams = kWarps / kTeamWarps;
  constexpr int kSixteens = kWindow.Sixteens(kRuns), kEights = kWindow.run_eights();
  constexpr int kNarrow = kWindow.runs() * kWindow.pitch(), kWidePitch = kColumns + 8,
                kRowTiles = kColumns / 16;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, team = warp / kTeamWarps;
  const int first_run = warp % kTeamWarps * kRuns, first_channel = blockIdx.y * kColumns,
            round = gridDim.x * kWarps;
  const auto memory = [&](int stage, int segment) {
    return FewChannelMemory<T>() +
           (stage % kStages * kWarps + segment) * (kNarrow + 16 * kWidePitch);
  };
  const int last = shape.segments - 1 - static_cast<int>(blockIdx.x) * kWarps;
  const auto copy = [&](int stage) {
    T* const to = memory(stage, warp);
    const Segment segment = StageSegment<kWindow>(shape, narrow, last - stage * round - warp, to);
#pragma unroll
    for (int start = 0; start < 2 * kColumns; start += 32) {
      const int pixel = (start + lane) / (kColumns / 8), column = lane % (kColumns / 8) * 8;
      StartCopy<8>(to + kNarrow + pixel * kWidePitch + column, wide,
                   (segment.first + pixel) * shape.channels + first_channel + column,
                   pixel < segment.count && first_channel + column < shape.channels);
    }
    AwaitCopies<kStages - 2>();
  };
  dependency.Wait();

  float products[kSixteens][kRowTiles][2][4] = {};
  for (int stage = 0; stage < kStages - 1; ++stage) copy(stage);
  for (int stage = 0; last - stage * round >= 0; ++stage) {
    __syncthreads();
    const int segments = team < kTeams ? min(last - stage * round + 1, kWarps) : 0;
#pragma unroll 2
    for (int segment = team; segment < segments; segment += kTeams) {
      const T* const staged = memory(stage, segment);
      uint32_t left[kRowTiles][4];
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i)
        LoadMatrices<true>(left[i], staged + kNarrow + (lane / 16 * 8 + lane % 8) * kWidePitch +
                                        16 * i + lane / 8 % 2 * 8);
      const T* element = staged + first_run * kWindow.pitch() + kWindow.skipped +
                         lane % 4 * 2 * kWindow.step + lane / 4;
#pragma unroll
      for (int j = 0; j < kSixteens; ++j) {
        uint32_t right[4] = {};
#pragma unroll
        for (int k = 0; k < 4 && 2 * j + k / 2 < kRuns * kEights; ++k) {
          const int eight = 2 * j + k / 2;
          const T* low = element + eight / kEights * kWindow.pitch() + eight % kEights * 8 +
                         k % 2 * 8 * kWindow.step;
          right[k] = PairOf(low, low + kWindow.step);
        }
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) AddProduct<T>(products[j][i], left[i], right);
      }
    }
    copy(stage + kStages - 1);
  }
  AwaitCopies<0>();

  // The teams add up their sums in turn, and then all share the writing.
  constexpr int kSums = sizeof(products) / sizeof(float);
  float* own = FewChannelMemory<float>() + warp % kTeamWarps * kSums * 32 + lane;
  for (int turn = 0; turn < kTeams; ++turn) {
    __syncthreads();
    if (team != turn) continue;
#pragma unroll
    for (int k = 0; k < kSums; ++k)
      own[32 * k] = (turn > 0 ? own[32 * k] : 0) +
                    products[k / 8 / kRowTiles][k / 8 % kRowTiles][k / 4 % 2][k % 4];
  }
  __syncthreads();
  float* gradient = partials + blockIdx.x * shape.channels * kWindow.runs() * kWindow.run();
  for (int k = team; k < kSums && team < kTeams; k += kTeams) {
    const int eight = k / 8 / kRowTiles * 2 + k / 4 % 2;
    const int weight = kWindow.Weight(
        first_channel + k / 8 % kRowTiles * 16 + k / 2 % 2 * 8 + lane / 4, shape.channels,
        first_run + eight / kEights, eight % kEights * 8 + lane % 4 * 2 + k % 2);
    if (weight >= 0 && eight < kRuns * kEights) gradient[weight] = own[32 * k];
  }
}

}  // namespace caffe::core::cuda
