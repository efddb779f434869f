#include "caffe/backend/cuda/tuning/engines.hpp"
#include "caffe/device/cuda_check.hpp"

namespace caffe::core {

std::optional<CudnnVersion> CudnnVersions() {
  const auto versions = cuda::OptionalKernels::Get().cudnn_versions;
  return versions != nullptr ? std::optional(versions()) : std::nullopt;
}

namespace cuda {

OptionalKernels& OptionalKernels::Get() {
  static OptionalKernels kernels;
  return kernels;
}

static __global__ void EmptyKernel() {}

int CompiledCapability() {
  cudaFuncAttributes attributes{};
  Check(cudaFuncGetAttributes(&attributes, EmptyKernel));
  return attributes.ptxVersion;
}

}  // namespace cuda
}  // namespace caffe::core
