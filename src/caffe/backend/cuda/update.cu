// The update is bound by memory, so it reads and writes each array once. The fp32 weights and
// their history are most of the traffic, and set the order: Caffe's, 16 bytes a thread. Gradients
// and packed weights in another layout pass through shared memory, so that they coalesce too.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "caffe/backend/update.hpp"
#include "caffe/device/cuda_check.hpp"

namespace caffe::core {
namespace {

constexpr uint32_t kUpdateThreads = 256;
constexpr uint32_t kJudgeThreads = 1024;

template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) UpdateLanes {
  T at[kWidth];
};

template <typename T, int kWidth>
__device__ UpdateLanes<T, kWidth>& LanesAt(void* array, uint32_t index) {
  return *reinterpret_cast<UpdateLanes<T, kWidth>*>(static_cast<T*>(array) + index);
}

/// The compiler cannot tell that a pointer from the table is not to shared memory, and would keep
/// every load behind the store to shared memory before it.
__device__ void* InGlobal(void* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

/// Calls `use` with the tensor's data, as a pointer to its own type.
template <typename T, typename Use>
__device__ void WithElements(const PackedTensor& tensor, Use use) {
  void* data = InGlobal(tensor.data);
  if constexpr (std::is_same_v<T, float>) {
    if (tensor.dtype == DType::kBF16) return use(static_cast<__nv_bfloat16*>(data));
    if (tensor.dtype == DType::kF16) return use(static_cast<__half*>(data));
  }
  use(static_cast<T*>(data));
}

template <typename T, int kWidth>
__device__ UpdateLanes<T, kWidth> LoadWidened(const PackedTensor& tensor, uint32_t index) {
  UpdateLanes<T, kWidth> result;
  WithElements<T>(tensor, [&]<typename Stored>(Stored* data) {
    const auto stored = LanesAt<Stored, kWidth>(data, index);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) result.at[i] = static_cast<T>(stored.at[i]);
  });
  return result;
}

template <typename T, int kWidth>
__device__ void StoreNarrowed(const PackedTensor& tensor, uint32_t index,
                              const UpdateLanes<T, kWidth>& values) {
  WithElements<T>(tensor, [&]<typename Stored>(Stored* data) {
    UpdateLanes<Stored, kWidth> stored;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) stored.at[i] = static_cast<Stored>(values.at[i]);
    LanesAt<Stored, kWidth>(data, index) = stored;
  });
}

/// Shares Caffe's elements [begin, end) among the block's threads so that neighbours get
/// neighbouring channels, and calls `visit(offset from begin, index in the packed tensor)`.
/// A column is all the pixels of one channel; a thread divides only once for each of its columns.
template <typename Visit>
__device__ void ForEachPacked(const PackedTensor& tensor, uint32_t begin, uint32_t end,
                              Visit visit) {
  const uint32_t pixels = tensor.pixels;
  const uint32_t block = tensor.block;
  const uint32_t first = begin / pixels;
  const uint32_t last = (end - 1) / pixels;
  const uint32_t across = min(last - first + 1, kUpdateThreads);
  const uint32_t rows = kUpdateThreads / across;
  const uint32_t row = threadIdx.x / across;
  if (row >= rows) return;
  for (uint32_t column = first + threadIdx.x % across; column <= last; column += across) {
    const uint32_t item = column / tensor.channels;
    const uint32_t channel = column % tensor.channels;
    const uint32_t base =
        (item * tensor.blocks + channel / block) * pixels * block + channel % block;
    const uint32_t start = column * pixels;
    const uint32_t stop = min(pixels, end - start);
#pragma unroll 4
    for (uint32_t pixel = max(start, begin) - start + row; pixel < stop; pixel += rows) {
      visit(start + pixel - begin, base + pixel * block);
    }
  }
}

/// Calls `visit(index, width)` to cover [begin, end), in steps of 16 bytes of T where it can.
template <typename T, typename Visit>
__device__ void ForEachRun(bool aligned, uint32_t begin, uint32_t end, Visit visit) {
  constexpr uint32_t kWide = 16 / sizeof(T);
  const uint32_t tail = aligned ? end - (end - begin) % kWide : begin;
  for (uint32_t i = begin + threadIdx.x * kWide; i < tail; i += kUpdateThreads * kWide) {
    visit(i, std::integral_constant<int, kWide>());
  }
  for (uint32_t i = tail + threadIdx.x; i < end; i += kUpdateThreads) {
    visit(i, std::integral_constant<int, 1>());
  }
}

/// Thread 0 gets the sum over the block, added in a fixed order.
__device__ double SumInBlock(double value) {
  constexpr unsigned kWarp = 32;
  __shared__ double of_warp[kWarp];
  for (unsigned reach = kWarp / 2; reach > 0; reach /= 2) {
    value += __shfl_down_sync(~0U, value, reach);
  }
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value += of_warp[warp];
  }
  return value;
}

template <typename T>
__global__ void __launch_bounds__(kUpdateThreads) MeasureGradientsKernel(UpdateJob job) {
  const UpdateChunk chunk = job.chunks[blockIdx.x];
  const UpdateTensor& tensor = job.tensors[chunk.tensor];
  const PackedTensor gradient = tensor.gradient;
  const uint32_t end = min(chunk.begin + UpdateChunk::kSize, tensor.count);
  T sum = 0;
  const auto add = [&]<typename Width>(uint32_t index, Width) {
    for (const T x : LoadWidened<T, Width::value>(gradient, index).at) sum += x * x;
  };
  if (gradient.data != nullptr && gradient.channels % gradient.block == 0) {
    // Without padding, the order of the elements does not matter.
    ForEachRun<T>(tensor.aligned, chunk.begin, end, add);
  } else if (gradient.data != nullptr) {
    ForEachPacked(gradient, chunk.begin, end,
                  [&](uint32_t, uint32_t index) { add(index, std::integral_constant<int, 1>()); });
  }
  const double total = SumInBlock(sum);
  if (threadIdx.x == 0) job.partial_sums[blockIdx.x] = total;
}

__global__ void __launch_bounds__(kJudgeThreads) JudgeGradientsKernel(UpdateJob job) {
  double sum = 0;
  for (uint32_t i = threadIdx.x; i < job.chunk_count; i += kJudgeThreads)
    sum += job.partial_sums[i];
  sum = SumInBlock(sum);
  if (threadIdx.x == 0) *job.verdict = JudgeGradients(sum, job.clip, job.scale);
}

template <typename T>
__global__ void __launch_bounds__(kUpdateThreads) UpdateWeightsKernel(UpdateJob job) {
  __shared__ __align__(16) T staged[UpdateChunk::kSize];
  const UpdateChunk chunk = job.chunks[blockIdx.x];
  const UpdateTensor tensor = job.tensors[chunk.tensor];
  if (tensor.weights == nullptr) return;
  const uint32_t begin = chunk.begin;
  const uint32_t end = min(begin + UpdateChunk::kSize, tensor.count);
  const GradientVerdict verdict = job.verdict != nullptr ? *job.verdict : GradientVerdict();
  if (verdict.overflowed_at != 0) {
    if (tensor.update == nullptr) return;
    for (uint32_t i = begin + threadIdx.x; i < end; i += kUpdateThreads) {
      static_cast<T*>(tensor.update)[i] = 0;
    }
    return;
  }
  const UpdateMath<T> math(*job.settings, verdict.factor, tensor.lr_mult, tensor.decay_mult);

  const bool stage_gradient = tensor.gradient.block > 1;
  const bool stage_weights = tensor.packed_weights.block > 1;
  if (stage_gradient) {
    WithElements<T>(tensor.gradient, [&](const auto* data) {
      ForEachPacked(tensor.gradient, begin, end, [&](uint32_t offset, uint32_t index) {
        staged[offset] = static_cast<T>(data[index]);
      });
    });
    __syncthreads();
  }

  ForEachRun<T>(tensor.aligned, begin, end, [&]<typename Width>(uint32_t index, Width) {
    constexpr int kWidth = Width::value;
    const auto in_array = [index](void* array) -> auto& {
      return LanesAt<T, kWidth>(InGlobal(array), index);
    };
    UpdateLanes<T, kWidth> weights = in_array(tensor.weights);
    UpdateLanes<T, kWidth> first{}, second{}, amount{};
    if (tensor.history[0] != nullptr) first = in_array(tensor.history[0]);
    if (tensor.history[1] != nullptr) second = in_array(tensor.history[1]);
    if (stage_gradient) {
      amount = LanesAt<T, kWidth>(staged, index - begin);
    } else if (tensor.gradient.data != nullptr) {
      amount = LoadWidened<T, kWidth>(tensor.gradient, index);
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      amount.at[i] = math(job.rule, weights.at[i], amount.at[i], first.at[i], second.at[i]);
      weights.at[i] -= amount.at[i];
    }
    if (job.move_weights) in_array(tensor.weights) = weights;
    if (tensor.history[0] != nullptr) in_array(tensor.history[0]) = first;
    if (tensor.history[1] != nullptr) in_array(tensor.history[1]) = second;
    if (tensor.update != nullptr) in_array(tensor.update) = amount;
    if (stage_weights) {
      LanesAt<T, kWidth>(staged, index - begin) = weights;
    } else if (tensor.packed_weights.data != nullptr) {
      StoreNarrowed(tensor.packed_weights, index, weights);
    }
  });

  if (stage_weights) {
    __syncthreads();
    WithElements<T>(tensor.packed_weights, [&]<typename Stored>(Stored* data) {
      ForEachPacked(tensor.packed_weights, begin, end, [&](uint32_t offset, uint32_t index) {
        data[index] = static_cast<Stored>(staged[offset]);
      });
    });
  }
}

template <typename T>
void LaunchUpdate(const UpdateJob& job, Stream stream) {
  const uint32_t blocks = job.chunk_count;
  if (job.verdict != nullptr) {
    if (blocks > 0) MeasureGradientsKernel<T><<<blocks, kUpdateThreads, 0, stream>>>(job);
    JudgeGradientsKernel<<<1, kJudgeThreads, 0, stream>>>(job);
  }
  if (blocks > 0) UpdateWeightsKernel<T><<<blocks, kUpdateThreads, 0, stream>>>(job);
  CheckLaunch();
}

}  // namespace

void UpdateOnGpu(const UpdateJob& job, Stream stream) {
  if (job.real == DType::kF64) return LaunchUpdate<double>(job, stream);
  LaunchUpdate<float>(job, stream);
}

}  // namespace caffe::core
