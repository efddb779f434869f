// Copies between a channel view (Layout::pitch) and a dense tensor of its shape.
#pragma once

#include "caffe/base/tensor_desc.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core::cuda {

void CopyIntoChannelView(const TensorDesc& desc, void* view, const void* dense, Stream stream);
void CopyOutOfChannelView(const TensorDesc& desc, const void* view, void* dense, Stream stream);

}  // namespace caffe::core::cuda
