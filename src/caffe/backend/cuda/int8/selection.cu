// Max pools, Concats and repeats of channels-last codes. A thread moves 16 of them, or else one.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/quantize.hpp"

namespace caffe::core::cuda::int8 {
namespace {

struct PoolShape {
  PoolGeometry window;
  Divisor packs, columns, rows;
  int width, height;
  unsigned count;
  uint8_t zero_point;
};

__device__ uint8_t Larger(uint8_t a, uint8_t b) { return a > b ? a : b; }
__device__ uint4 Larger(uint4 a, uint4 b) {
  return {__vmaxu4(a.x, b.x), __vmaxu4(a.y, b.y), __vmaxu4(a.z, b.z), __vmaxu4(a.w, b.w)};
}

template <typename Codes>
__global__ void MaxPoolKernel(DependentLaunch dependency, PoolShape s, const void* x, void* y) {
  dependency.Wait();
  if (ThreadIndex() >= s.count) return;
  int n = static_cast<int>(ThreadIndex());
  const int pack = s.packs.DivMod(n), column = s.columns.DivMod(n), row = s.rows.DivMod(n);
  const int top = s.window.rows.Begin(row), bottom = s.window.rows.End(row, s.height);
  const int left = s.window.columns.Begin(column), right = s.window.columns.End(column, s.width);
  Codes best{};
  if (top >= bottom || left >= right) memset(&best, s.zero_point, sizeof(best));
  for (int i = top; i < bottom; ++i) {
    const Codes* line =
        static_cast<const Codes*>(x) + (n * s.height + i) * s.width * s.packs.value() + pack;
#pragma unroll 3
    for (int j = left; j < right; ++j) best = Larger(best, line[j * s.packs.value()]);
  }
  static_cast<Codes*>(y)[ThreadIndex()] = best;
}

struct PlaceShape {
  /// Of a row of the part, and of the whole.
  Divisor packs;
  int pitch;
  /// How often each row is placed, side by side.
  int copies;
  unsigned count;
  bool recodes;
  alignas(4) uint8_t table[core::Grid::kLastCode + 1];
};

template <typename Codes>
__global__ void PlaceKernel(DependentLaunch dependency, const __grid_constant__ PlaceShape s,
                            const void* part, void* whole) {
  __shared__ uint32_t table[sizeof(s.table) / 4];
  if (s.recodes) {
    if (threadIdx.x < sizeof(s.table) / 4)
      table[threadIdx.x] = reinterpret_cast<const uint32_t*>(s.table)[threadIdx.x];
    __syncthreads();
  }
  dependency.Wait();
  if (ThreadIndex() >= s.count) return;
  int row = static_cast<int>(ThreadIndex());
  const int pack = s.packs.DivMod(row);
  Codes codes = static_cast<const Codes*>(part)[ThreadIndex()];
  if (s.recodes) {
    auto* each = reinterpret_cast<uint8_t*>(&codes);
#pragma unroll
    for (int i = 0; i < sizeof(Codes); ++i) each[i] = reinterpret_cast<uint8_t*>(table)[each[i]];
  }
  for (int copy = 0; copy < s.copies; ++copy)
    static_cast<Codes*>(whole)[row * s.pitch + copy * s.packs.value() + pack] = codes;
}

void Place(const PlaceShape& shape, int width, Stream stream, const void* part, void* whole) {
  LaunchEach(width > 1 ? PlaceKernel<uint4> : PlaceKernel<uint8_t>, shape.count, stream, shape,
             part, whole);
}

template <typename OpT>
bool ChooseCodes(const OpT& /*op*/, const Target& /*target*/, Signature& signature) {
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.ChannelsLast(DType::kU8);
  }
  return true;
}

int CodesAtOnce(const Signature& s) {
  const auto whole = [](const TensorDesc& desc) { return desc.shape.channels() % 16 == 0; };
  return std::ranges::all_of(s.in, whole) ? 16 : 1;
}

Kernel MakeInt8MaxPool(const Int8MaxPool& op, const Target& /*target*/, const Signature& s) {
  const Shape &x = s.in[0].shape, &y = s.out[0].shape;
  const int width = CodesAtOnce(s);
  const PoolShape shape{op.geometry,
                        Divisor(x[1] / width),
                        Divisor(y[3]),
                        Divisor(y[2]),
                        static_cast<int>(x[3]),
                        static_cast<int>(x[2]),
                        static_cast<unsigned>(y.count() / width),
                        static_cast<uint8_t>(op.zero_point)};
  return {[=](const Launch& launch) {
    LaunchEach(width > 1 ? MaxPoolKernel<uint4> : MaxPoolKernel<uint8_t>, shape.count,
               launch.stream, shape, launch.in(0), launch.out());
  }};
}

Kernel MakeInt8Concat(const Int8Concat& op, const Target& /*target*/, const Signature& s) {
  return {[op, s, width = CodesAtOnce(s)](const Launch& launch) {
    uint8_t* to = launch.out<uint8_t>();
    for (int part = 0; part < std::ssize(s.in); ++part) {
      const Shape& x = s.in[part].shape;
      PlaceShape shape{Divisor(x.channels() / width),
                       static_cast<int>(s.out[0].shape.channels() / width), 1,
                       static_cast<unsigned>(x.count() / width), op.tables[part].has_value()};
      if (shape.recodes) std::ranges::copy(*op.tables[part], shape.table);
      Place(shape, width, launch.stream, launch.in(part), to);
      to += x.channels();
    }
  }};
}

Kernel MakeInt8Repeat(const Int8Repeat& op, const Target& /*target*/, const Signature& s) {
  const Shape& x = s.in[0].shape;
  const int width = CodesAtOnce(s), packs = static_cast<int>(op.Run(x) / width);
  const auto copies = static_cast<int>(s.out[0].shape[op.axis] / x[op.axis]);
  const PlaceShape shape{Divisor(packs), copies * packs, copies,
                         static_cast<unsigned>(x.count() / width)};
  return {[=](const Launch& launch) {
    Place(shape, width, launch.stream, launch.in(0), launch.out());
  }};
}

const bool kInt8SelectionsProvided =
    Provide<Int8MaxPool>(Backend::kCuda, ChooseCodes<Int8MaxPool>, MakeInt8MaxPool) &&
    Provide<Int8Concat>(Backend::kCuda, ChooseCodes<Int8Concat>, MakeInt8Concat) &&
    Provide<Int8Repeat>(Backend::kCuda, ChooseCodes<Int8Repeat>, MakeInt8Repeat);

}  // namespace
}  // namespace caffe::core::cuda::int8
