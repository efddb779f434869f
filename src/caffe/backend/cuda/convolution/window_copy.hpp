// Copies between a window (Layout::pitch) and a dense tensor of its shape.
#pragma once

#include "caffe/base/tensor_desc.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core::cuda {

void CopyIntoWindow(const TensorDesc& desc, void* window, const void* dense, Stream stream);
void CopyOutOfWindow(const TensorDesc& desc, const void* window, void* dense, Stream stream);

}  // namespace caffe::core::cuda
