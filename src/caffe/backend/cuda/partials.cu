#include "caffe/backend/cuda/packs.cuh"
#include "caffe/backend/cuda/partials.hpp"

namespace caffe::core::cuda {
namespace {

struct Totals {
  void* parts[3];
  Divisor size;
};

/// A block is `slices` rows of threads. Each row adds every `slices`-th partial result.
template <typename T, int V>
__global__ void SumPartialsKernel(DependentLaunch dependency, Partials partials, int slices,
                                  const __grid_constant__ Totals totals) {
  dependency.Wait();
  if (gridDim.x <= 64) dependency.Trigger();
  __shared__ Pack<float, V> shared[kThreads];
  const int across = kThreads / slices;
  int at = (blockIdx.x * across + threadIdx.x % across) * V;
  Pack<float, V> sum{};
  const auto add = [&](const Pack<float, V>& term) {
#pragma unroll
    for (int i = 0; i < V; ++i) sum.at[i] += term[i];
  };
  if (at < partials.size) {
#pragma unroll 8
    for (int p = threadIdx.x / across; p < partials.count; p += slices)
      add(Load<V>(partials.values + int64_t{p} * partials.pitch + at));
  }
  for (int reach = kThreads / 2; reach >= across; reach /= 2) {
    if (threadIdx.x >= reach && threadIdx.x < 2 * reach) shared[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < reach) add(shared[threadIdx.x + reach]);
  }
  if (threadIdx.x >= across || at >= partials.size) return;
  int part = at;
  at = totals.size.DivMod(part);
  T* const total = static_cast<T*>(totals.parts[part]);
  if (total == nullptr) return;
  if (V == 1 && partials.transposed_rows > 0) {
    const int columns = partials.size / partials.transposed_rows;
    return Store(total + at % columns * partials.transposed_rows + at / columns, sum.at);
  }
  Store(total + at, sum.at);
}

void SumInto(const Partials& partials, const Totals& totals, DType dtype, Stream stream) {
  Partials pitched = partials;
  if (pitched.pitch == 0) pitched.pitch = pitched.size;
  const bool wide = totals.size.value() % 4 == 0 && pitched.size % 4 == 0 &&
                    pitched.pitch % 4 == 0 && pitched.transposed_rows == 0;
  const int64_t packs = pitched.size / (wide ? 4 : 1);
  // The time is that of one thread's loads, until there are enough threads to fill the GPU.
  const int64_t enough = int64_t{CurrentGpuInfo().multiprocessors} * 1024;
  int slices = 1;
  while (slices < 64 && slices * 4 < pitched.count && packs * slices < enough) slices *= 2;
  WithType(dtype, [&]<typename T>(T) {
    LaunchEach(wide ? SumPartialsKernel<T, 4> : SumPartialsKernel<T, 1>, packs * slices, stream,
               pitched, slices, totals);
  });
}

}  // namespace

void SumPartials(const Partials& partials, void* total, DType dtype, Stream stream) {
  SumInto(partials, {{total}, Divisor(partials.size)}, dtype, stream);
}

void SumPartials(const Partials& partials, std::array<void*, 3> totals, int size, DType dtype,
                 Stream stream) {
  SumInto(partials, {{totals[0], totals[1], totals[2]}, Divisor(size)}, dtype, stream);
}

}  // namespace caffe::core::cuda
