// For kernels of your own.
#pragma once

#include <cuda_runtime.h>

namespace caffe {

/// Adds `value` to `*sum` in one step, and returns what was there before.
template <typename Dtype>
__device__ inline Dtype caffe_gpu_atomic_add(Dtype value, Dtype* sum) {
  return atomicAdd(sum, value);
}

}  // namespace caffe
