// Changes of dtype and layout.
#include "caffe/backend/cuda/indexing.cuh"
#include "caffe/backend/cuda/kernels/channel_view_copy.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core::cuda {
namespace {

template <typename To>
__device__ void Put(To* to, float value, bool accumulate) {
  *to = static_cast<To>(accumulate ? static_cast<float>(*to) + value : value);
}

template <typename From, typename To>
__global__ void CastKernel(DependentLaunch dependency, const From* from, To* to, unsigned packs,
                           unsigned count, bool accumulate) {
  dependency.Wait();
  const unsigned thread = ThreadIndex();
  if (thread >= packs) {
    const unsigned at = thread + packs * (kWide - 1);
    if (at < count) Put(to + at, static_cast<float>(from[at]), accumulate);
    return;
  }
  const auto in = Load<kWide>(from + thread * kWide);
  const auto old = LoadIf<kWide>(accumulate, to + thread * kWide);
  float out[kWide];
#pragma unroll
  for (int i = 0; i < kWide; ++i) out[i] = accumulate ? in[i] + old[i] : in[i];
  Store(to + thread * kWide, out);
}

template <typename From, typename To>
__global__ void GatherKernel(DependentLaunch dependency, const From* from, FastIndexer source,
                             To* to, FastIndexer target, unsigned stored, bool accumulate) {
  dependency.Wait();
  if (ThreadIndex() >= stored) return;
  int n, c, pixel;
  const bool real = target.Locate(ThreadIndex(), n, c, pixel);
  Put(to + ThreadIndex(), real ? static_cast<float>(from[source.Offset(n, c, pixel)]) : 0.F,
      accumulate);
}

constexpr int kTile = 32;

/// Transposes matrices of rows x columns through shared memory, a tile to a block.
template <typename From, typename To>
__global__ void TransposeKernel(DependentLaunch dependency, const From* from, To* to, int rows,
                                int columns, Divisor row_tiles, Divisor column_tiles,
                                bool accumulate) {
  dependency.Wait();
  __shared__ float tile[kTile][kTile + 1];
  int matrix = blockIdx.x;
  const int column = column_tiles.DivMod(matrix) * kTile;
  const int row = row_tiles.DivMod(matrix) * kTile;
  const int base = matrix * rows * columns;
  const int x = threadIdx.x % kTile;
  for (int y = threadIdx.x / kTile; y < kTile; y += kThreads / kTile) {
    if (row + y >= rows || column + x >= columns) continue;
    tile[y][x] = static_cast<float>(from[base + (row + y) * columns + column + x]);
  }
  __syncthreads();
  for (int y = threadIdx.x / kTile; y < kTile; y += kThreads / kTile) {
    if (column + y >= columns || row + x >= rows) continue;
    Put(to + base + (column + y) * rows + row + x, tile[x][y], accumulate);
  }
}

template <typename From, typename To>
void RunConvert(const TensorDesc& source, const TensorDesc& target, bool accumulate,
                const Launch& launch) {
  const From* from = launch.in<From>(0);
  To* to = launch.out<To>();
  const auto stored = static_cast<unsigned>(target.stored_count());
  if (source == target && !accumulate) {
    return CopyBytes(Device::kGpu, to, from, target.bytes(), launch.stream);
  }
  if (source.layout == target.layout) {
    const bool aligned =
        (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % 16 == 0;
    const unsigned packs = aligned ? stored / kWide : 0;
    return LaunchEach(CastKernel<From, To>, stored - packs * (kWide - 1), launch.stream, from, to,
                      packs, stored, accumulate);
  }
  auto rows = static_cast<int>(source.shape.channels());
  auto columns = static_cast<int>(source.shape.pixels());
  const bool transposes =
      (source.plain() && target.channels_last()) || (source.channels_last() && target.plain());
  if (!transposes || std::min(rows, columns) < kTile / 2) {
    return LaunchEach(GatherKernel<From, To>, stored, launch.stream, from, FastIndexer(source), to,
                      FastIndexer(target), stored, accumulate);
  }
  if (target.plain()) std::swap(rows, columns);
  const Divisor row_tiles(CeilDiv(rows, kTile));
  const Divisor column_tiles(CeilDiv(columns, kTile));
  LaunchEach(TransposeKernel<From, To>,
             source.shape.batch() * row_tiles.value() * column_tiles.value() * kThreads,
             launch.stream, from, to, rows, columns, row_tiles, column_tiles, accumulate);
}

bool ChooseConvert(const Convert&, const Target&, Signature& signature) {
  const auto known = [](const TensorDesc& desc) {
    return (desc.dtype == DType::kF32 || IsHalf(desc.dtype)) && desc.layout.opaque == 0 &&
           desc.stored_count() <= INT32_MAX;
  };
  const bool from_bytes =
      signature.in[0].dtype == DType::kU8 && signature.out[0].dtype == DType::kF32;
  return (from_bytes || known(signature.in[0])) && known(signature.out[0]);
}

Kernel MakeConvert(const Convert& op, const Target&, const Signature& signature) {
  const TensorDesc source = signature.in[0];
  const TensorDesc target = signature.out[0];
  if (source.layout.pitch != 0)
    return {[=](const Launch& launch) {
      CopyOutOfChannelView(source, launch.in(0), launch.out(), launch.stream);
    }};
  if (target.layout.pitch != 0)
    return {[=](const Launch& launch) {
      CopyIntoChannelView(target, launch.out(), launch.in(0), launch.stream);
    }};
  auto run = WithType(source.dtype, [&](auto from) {
    return WithType(target.dtype,
                    [](auto to) { return &RunConvert<decltype(from), decltype(to)>; });
  });
  if (source.dtype == DType::kU8) run = RunConvert<uint8_t, float>;
  return {[=](const Launch& launch) { run(source, target, op.accumulate, launch); }};
}

const bool kConvertProvided = Provide<Convert>(Backend::kCuda, ChooseConvert, MakeConvert);

}  // namespace
}  // namespace caffe::core::cuda
