// The update is bound by memory, so it reads and writes each array once. The fp32 weights and
// their history are most of the traffic, and set the order: Caffe's, 16 bytes a thread. Gradients
// and packed weights in another layout pass through shared memory, so that they coalesce too.
#include "caffe/backend/cuda/kernels/chunks.cuh"

namespace caffe::core {
namespace {

constexpr uint32_t kScalingThreads = 1024;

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
  __syncthreads();  // For the next call.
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
  SquareSums sums{SumInBlock(sum), 0};
  if (job.trust != nullptr && tensor.weights != nullptr) {
    sum = 0;
    ForEachRun<T>(tensor.aligned, chunk.begin, end, [&]<typename Width>(uint32_t index, Width) {
      const auto weights = LanesAt<T, Width::value>(InGlobal(tensor.weights), index);
      for (const T x : weights.at) sum += x * x;
    });
    sums.weights = SumInBlock(sum);
  }
  if (threadIdx.x == 0) job.partial_sums[blockIdx.x] = sums;
}

__global__ void __launch_bounds__(kScalingThreads) GradientScalingKernel(UpdateJob job) {
  double sum = 0;
  for (uint32_t i = threadIdx.x; i < job.chunk_count; i += kScalingThreads)
    sum += job.partial_sums[i].gradient;
  sum = SumInBlock(sum);
  if (threadIdx.x == 0) *job.scaling = ComputeGradientScaling(sum, job.clip, job.scale);
}

/// A block for each tensor.
__global__ void __launch_bounds__(kUpdateThreads) TrustKernel(UpdateJob job) {
  const UpdateTensor& tensor = job.tensors[blockIdx.x];
  SquareSums sums{};
  for (uint32_t i = threadIdx.x; i < tensor.chunk_count(); i += kUpdateThreads) {
    const SquareSums part = job.partial_sums[tensor.first_chunk + i];
    sums = {sums.gradient + part.gradient, sums.weights + part.weights};
  }
  sums.gradient = SumInBlock(sums.gradient);
  sums.weights = SumInBlock(sums.weights);
  if (threadIdx.x != 0) return;
  const double factor = job.scaling != nullptr ? job.scaling->factor : 1;
  job.trust[blockIdx.x] =
      tensor.adapts ? TrustRatio(*job.settings, factor, tensor.decay_mult, sums) : 1;
}

template <typename T>
__global__ void __launch_bounds__(kUpdateThreads) UpdateWeightsKernel(UpdateJob job) {
  __shared__ __align__(16) T staged[UpdateChunk::kSize];
  const UpdateChunk chunk = job.chunks[blockIdx.x];
  const bool skips = job.Skips<T>();
  const UpdateTensor tensor = job.tensors[chunk.tensor];
  if (tensor.weights == nullptr) return;
  const uint32_t begin = chunk.begin;
  const uint32_t end = min(begin + UpdateChunk::kSize, tensor.count);
  const GradientScaling scaling = job.scaling != nullptr ? *job.scaling : GradientScaling();
  if (skips) {
    if (tensor.update == nullptr) return;
    for (uint32_t i = begin + threadIdx.x; i < end; i += kUpdateThreads) {
      static_cast<T*>(tensor.update)[i] = 0;
    }
    return;
  }
  const double trust = job.trust != nullptr ? job.trust[chunk.tensor] : 1;
  const UpdateMath<T> math(*job.settings, scaling.factor, trust * tensor.lr_mult,
                           tensor.decay_mult);

  const bool stage_gradient = tensor.gradient.block > 1;
  const bool stage_weights = tensor.packed_weights.block > 1;
  if (stage_gradient) StagePacked(tensor.gradient, begin, end, staged);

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
  if (job.partial_sums != nullptr && blocks > 0) {
    MeasureGradientsKernel<T><<<blocks, kUpdateThreads, 0, stream>>>(job);
  }
  if (job.scaling != nullptr) GradientScalingKernel<<<1, kScalingThreads, 0, stream>>>(job);
  if (job.trust != nullptr && blocks > 0) {
    TrustKernel<<<job.tensor_count, kUpdateThreads, 0, stream>>>(job);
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
