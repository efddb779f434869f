#include "caffe/backend/cuda/kernels/chunks.cuh"
#include "caffe/backend/pack.hpp"

namespace caffe::core {
namespace {

template <typename T>
__global__ void __launch_bounds__(kUpdateThreads) PackKernel(PackJob job) {
  __shared__ __align__(16) T staged[UpdateChunk::kSize];
  const UpdateChunk chunk = job.chunks[blockIdx.x];
  const PackTensor tensor = job.tensors[chunk.tensor];
  const uint32_t begin = chunk.begin;
  const uint32_t end = min(begin + UpdateChunk::kSize, tensor.count);
  const bool stage = tensor.from.block > 1;
  if (stage) StagePacked(tensor.from, begin, end, staged);

  const auto factor = static_cast<T>(job.factor);
  ForEachRun<T>(tensor.aligned, begin, end, [&]<typename Width>(uint32_t index, Width) {
    constexpr int kWidth = Width::value;
    UpdateLanes<T, kWidth> values{};
    if (stage) {
      values = LanesAt<T, kWidth>(staged, index - begin);
    } else if (tensor.from.data != nullptr) {
      values = LoadWidened<T, kWidth>(tensor.from, index);
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values.at[i] *= factor;
    StoreNarrowed(tensor.to, index, values);
  });
}

}  // namespace

void PackOnGpu(const PackJob& job, Stream stream) {
  if (job.chunk_count == 0) return;
  const auto kernel = job.real == DType::kF64 ? PackKernel<double> : PackKernel<float>;
  kernel<<<job.chunk_count, kUpdateThreads, 0, stream>>>(job);
  CheckLaunch();
}

}  // namespace caffe::core
