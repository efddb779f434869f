#include "caffe/backend/pack.hpp"

#include <algorithm>

#include "caffe/base/bfloat16.hpp"

namespace caffe::core {
namespace {

template <typename Real, typename From, typename To>
void PackChunk(const PackTensor& tensor, uint32_t begin, Real factor) {
  const uint32_t length = std::min(UpdateChunk::kSize, tensor.count - begin);
  To* to = static_cast<To*>(tensor.to.data) + begin;
  if (tensor.from.data == nullptr) {
    std::fill_n(to, length, To(0));
    return;
  }
  const From* from = static_cast<const From*>(tensor.from.data) + begin;
#pragma omp simd
  for (uint32_t i = 0; i < length; ++i) to[i] = To(static_cast<Real>(from[i]) * factor);
}

}  // namespace

void PackOnCpu(const PackJob& job) {
  constexpr uint32_t kChunksToShare = 32;
  const auto factor = static_cast<float>(job.factor);
#pragma omp parallel for schedule(static) if (job.chunk_count >= kChunksToShare)
  for (uint32_t i = 0; i < job.chunk_count; ++i) {
    const UpdateChunk chunk = job.chunks[i];
    const PackTensor& tensor = job.tensors[chunk.tensor];
    if (job.real == DType::kF64) {
      PackChunk<double, double, double>(tensor, chunk.begin, job.factor);
    } else if (tensor.to.dtype == DType::kBF16) {
      PackChunk<float, float, HostBf16>(tensor, chunk.begin, factor);
    } else if (tensor.from.dtype == DType::kBF16) {
      PackChunk<float, HostBf16, float>(tensor, chunk.begin, factor);
    } else {
      PackChunk<float, float, float>(tensor, chunk.begin, factor);
    }
  }
}

}  // namespace caffe::core
