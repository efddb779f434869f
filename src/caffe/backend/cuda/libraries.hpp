// The calling thread's handles to cuDNN and cuBLASLt, for its current GPU.
#pragma once

#include <cublasLt.h>
#include <cudnn.h>

#include "caffe/device/cuda_check.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core::cuda {

void Check(cudnnStatus_t status, Caller caller = Caller());
void Check(cublasStatus_t status, Caller caller = Caller());
using core::Check;

/// A handle that enqueues on `stream`.
cudnnHandle_t Cudnn(Stream stream = kMainStream);
cublasLtHandle_t CublasLt();

}  // namespace caffe::core::cuda
