// A Normalize is bound by memory, and leaves the tensor cores idle. Here each tile of its result
// also passes through shared memory, where they multiply it by its own transpose.
#include "caffe/backend/cuda/mma.cuh"
#include "caffe/backend/cuda/normalization/affine.cuh"
#include "caffe/ops/product/batch_fold.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kGramThreads = 512, kGramPacks = 4;

/// A warp has 32 x 32 of the products. Where there are fewer such squares than warps, several share
/// out a tile's pixels.
template <int kChannels>
struct GramTile {
  static constexpr int kAcross = kChannels / kWide, kDown = kGramThreads / kAcross;
  static constexpr int kRows = kDown * kGramPacks;
  /// The padding keeps ldmatrix free of bank conflicts.
  static constexpr int kPitch = kChannels + kWide;
  static constexpr int kSide = kChannels / 32, kShares = kGramThreads / 32 / (kSide * kSide);
};

/// A block's partial result is the products, then the sums.
template <typename T, int kChannels>
__global__ void __launch_bounds__(kGramThreads, 1)
    NormalizeAndGramKernel(DependentLaunch dependency,
                           const __grid_constant__ Affine<T, kWide, false> affine,
                           float* partials) {
  using Tile = GramTile<kChannels>;
  __shared__ __align__(16) uint16_t tile[Tile::kRows * Tile::kPitch];
  dependency.Wait();
  const int rows = affine.tiling.rows, channels = affine.tiling.channels;
  const int column = threadIdx.x % Tile::kAcross * kWide, down = threadIdx.x / Tile::kAcross;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int top = warp % Tile::kSide * 32, left = warp / Tile::kSide % Tile::kSide * 32;
  const int share = warp / (Tile::kSide * Tile::kSide);
  const auto exists = [&](int row) { return row < rows && column < channels; };
  const int step = gridDim.y * Tile::kRows;
  // The tile after is fetched too, or the memory would be idle during the products.
  const auto load = [&](int row) {
    if (exists(row + step) && lane % 2 == 0)
      Prefetch(affine.x + ((row + step) * channels + column));
    return LoadIf<kWide>(exists(row), affine.x + (row * channels + column));
  };

  Pack<T, kWide> loaded[kGramPacks];
#pragma unroll
  for (int i = 0; i < kGramPacks; ++i)
    loaded[i] = load(blockIdx.y * Tile::kRows + i * Tile::kDown + down);
  const auto state = affine.Begin(column < channels ? column : 0);
  float products[2][2][2][4] = {}, sums[kWide] = {};
  for (int first = blockIdx.y * Tile::kRows; first < rows; first += step) {
#pragma unroll
    for (int i = 0; i < kGramPacks; ++i) {
      const int place = i * Tile::kDown + down, row = first + place;
      Pack<T, kWide> y{};
      if (exists(row)) y = affine.Map(state, {loaded[i]}, row * channels + column);
      loaded[i] = load(row + step);
      *reinterpret_cast<Pack<T, kWide>*>(tile + place * Tile::kPitch + column) = y;
#pragma unroll
      for (int c = 0; c < kWide; ++c) sums[c] += y[c];
    }
    __syncthreads();
#pragma unroll 2
    for (int place = 16 * share; place < Tile::kRows; place += 16 * Tile::kShares) {
      const uint16_t* const pixel = tile + (place + lane % 8) * Tile::kPitch;
      const int odd = lane / 8 % 2 * 8, late = lane / 16 * 8;
      uint32_t right[2][4];
#pragma unroll
      for (int j = 0; j < 2; ++j)
        LoadMatrices<true>(right[j], pixel + odd * Tile::kPitch + left + 16 * j + late);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        uint32_t factor[4];
        LoadMatrices<true>(factor, pixel + late * Tile::kPitch + top + 16 * i + odd);
#pragma unroll
        for (int j = 0; j < 2; ++j) AddProduct<T>(products[i][j], factor, right[j]);
      }
    }
    __syncthreads();
  }

  // The warps that share a square add theirs up in pairs, and then the threads of a column.
  auto* const shared = reinterpret_cast<float*>(tile);
  float* const own = partials + blockIdx.y * (channels + 1) * channels;
  constexpr int kSquares = Tile::kSide * Tile::kSide;
  const auto product = [&](int k) -> float& {
    return products[k / 16][k / 8 % 2][k / 4 % 2][k % 4];
  };
  for (int reach = Tile::kShares / 2; reach > 0; reach /= 2) {
    float* const slot = shared + (share % reach * kSquares + warp % kSquares) * 32 * 32 + lane;
#pragma unroll
    for (int k = 0; k < 32 && share / reach == 1; ++k) slot[k * 32] = product(k);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 32 && share < reach; ++k) product(k) += slot[k * 32];
    __syncthreads();
  }
#pragma unroll
  for (int k = 0; k < 32 && share == 0; k += 2) {
    const int y = top + k / 16 * 16 + k / 2 % 2 * 8 + lane / 4;
    const int x = left + k / 4 % 4 * 8 + lane % 4 * 2;
    if (y < channels && x < channels) Store(own + y * channels + x, {product(k), product(k + 1)});
  }
  Store(shared + threadIdx.x * kWide, sums);
  __syncthreads();
  if (threadIdx.x >= channels) return;
  float sum = 0;
  for (int i = 0; i < Tile::kDown; ++i) sum += shared[i * kChannels + threadIdx.x];
  own[channels * channels + threadIdx.x] = sum;
}

template <typename T, int kChannels>
Kernel MakeGramKernel(const Normalize& op, const Signature& signature) {
  const ColumnTiling tiling(signature.in[Normalize::kX].shape, kWide);
  const int channels = tiling.channels, size = (channels + 1) * channels;
  const auto blocks = static_cast<int>(std::min<int64_t>(
      CurrentGpuInfo().multiprocessors, CeilDiv(tiling.rows, GramTile<kChannels>::kRows)));
  const auto run = [=](const Launch& launch) {
    auto* const partials = static_cast<float*>(launch.workspace);
    auto affine = BindAffine<T, kWide, false>(op, tiling, {signature, launch});
    affine.tiling.across = channels / kWide;  // The threads that lead.
    LaunchGrid(NormalizeAndGramKernel<T, kChannels>, {dim3(1, blocks), kGramThreads}, launch.stream,
               affine, partials);
    SumPartials({partials, blocks, size},
                {launch.out(NormalizeAndGram::kProducts), launch.out(NormalizeAndGram::kSums)},
                channels * channels, DType::kF32, launch.stream);
  };
  return {run, sizeof(float) * blocks * size};
}

template <typename T>
Kernel MakeForWidth(const Normalize& op, const Signature& signature) {
  const int64_t channels = signature.in[Normalize::kX].shape.channels();
  if (channels <= 32) return MakeGramKernel<T, 32>(op, signature);
  if (channels <= 64) return MakeGramKernel<T, 64>(op, signature);
  return MakeGramKernel<T, NormalizeAndGram::kMostChannels>(op, signature);
}

const bool kNormalizeAndGramProvided = Provide<NormalizeAndGram>(
    Backend::kCuda,
    [](const NormalizeAndGram&, const Target& target, Signature& signature) {
      return IsHalf(target.compute()) && signature.has_in(Normalize::kSums) &&
             ChooseAffineFormats(target.compute(), signature);
    },
    [](const NormalizeAndGram& op, const Target& target, const Signature& signature) {
      return target.compute() == DType::kF16 ? MakeForWidth<__half>(op.normalize, signature)
                                             : MakeForWidth<__nv_bfloat16>(op.normalize, signature);
    });

}  // namespace
}  // namespace caffe::core::cuda
