// Macros for layers that have GPU code, and their stand-ins in a build without CUDA.
#pragma once

#include "caffe/config.hpp"
#include "caffe/error.hpp"

#ifdef CPU_ONLY

#define NO_GPU \
  throw ::caffe::DeviceError("cannot use a GPU: this build was made without CUDA (CPU_ONLY)")

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define STUB_GPU_FORWARD(Class, method)                                             \
  template <typename T>                                                             \
  void Class<T>::method##_gpu(const ::caffe::Blobs<T>&, const ::caffe::Blobs<T>&) { \
    NO_GPU;                                                                         \
  }
#define STUB_GPU_BACKWARD(Class, method)                                          \
  template <typename T>                                                           \
  void Class<T>::method##_gpu(const ::caffe::Blobs<T>&, const std::vector<bool>&, \
                              const ::caffe::Blobs<T>&) {                         \
    NO_GPU;                                                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define STUB_GPU(Class) STUB_GPU_FORWARD(Class, Forward) STUB_GPU_BACKWARD(Class, Backward)

#else

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <curand.h>

#define CAFFE_GPU_CHECK(call, describe)                                                  \
  do {                                                                                   \
    if (const auto caffe_status = (call); static_cast<int>(caffe_status) != 0) {         \
      throw ::caffe::DeviceError(__FILE__, ":", __LINE__, ": ", describe(caffe_status)); \
    }                                                                                    \
  } while (false)

/// These throw DeviceError if the call fails.
#define CUDA_CHECK(call) CAFFE_GPU_CHECK(call, cudaGetErrorString)
#define CUBLAS_CHECK(call) CAFFE_GPU_CHECK(call, ::caffe::cublasGetErrorString)
#define CURAND_CHECK(call) CAFFE_GPU_CHECK(call, ::caffe::curandGetErrorString)
#define CUDA_POST_KERNEL_CHECK CUDA_CHECK(cudaPeekAtLastError())

/// Spreads the iterations of `index` over [0, count) across the whole grid.
// NOLINTBEGIN(bugprone-macro-parentheses): `index` is a name.
#define CUDA_KERNEL_LOOP(index, count)                                     \
  for (int index = threadIdx.x + blockDim.x * blockIdx.x; index < (count); \
       index += gridDim.x * blockDim.x)
// NOLINTEND(bugprone-macro-parentheses)

namespace caffe {

inline constexpr int CAFFE_CUDA_NUM_THREADS = 512;

/// Enough blocks of CAFFE_CUDA_NUM_THREADS for `count` threads.
constexpr int CAFFE_GET_BLOCKS(int count) {
  return count / CAFFE_CUDA_NUM_THREADS + (count % CAFFE_CUDA_NUM_THREADS > 0 ? 1 : 0);
}

const char* cublasGetErrorString(cublasStatus_t status);
const char* curandGetErrorString(curandStatus_t status);

}  // namespace caffe

#endif  // CPU_ONLY
