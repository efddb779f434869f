#include "caffe/backend/cuda/libraries.hpp"

#include <map>

namespace caffe::core::cuda {

void Check(cudnnStatus_t status, Caller caller) {
  if (status != CUDNN_STATUS_SUCCESS)
    ThrowDeviceError("cuDNN", cudnnGetErrorString(status), caller);
}

void Check(cublasStatus_t status, Caller caller) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    ThrowDeviceError("cuBLASLt", cublasGetStatusString(status), caller);
  }
}

template <typename Raw, auto Create, auto Destroy>
static Raw ThreadHandle() {
  thread_local std::map<int, Handle<Raw, Destroy>> by_gpu;
  auto& handle = by_gpu[CurrentGpu()];
  if (!handle) {
    Raw raw = nullptr;
    Check(Create(&raw));
    handle.reset(raw);
  }
  return handle.get();
}

cudnnHandle_t Cudnn(Stream stream) {
  cudnnHandle_t handle = ThreadHandle<cudnnHandle_t, cudnnCreate, cudnnDestroy>();
  Check(cudnnSetStream(handle, stream));
  return handle;
}

cublasLtHandle_t CublasLt() {
  return ThreadHandle<cublasLtHandle_t, cublasLtCreate, cublasLtDestroy>();
}

}  // namespace caffe::core::cuda
