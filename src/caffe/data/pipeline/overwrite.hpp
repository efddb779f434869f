#pragma once

#include "caffe/blob.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::core {

/// A blob's data in Caffe's order, for a caller that will write all of it. Unlike the mutable
/// accessors, this does not first fetch the old values from another device or format.
template <typename Dtype>
Dtype* Overwrite(Blob<Dtype>& blob, Device device = Device::kCpu) {
  const TensorDesc format{Shape(blob.shape()), kDTypeOf<Dtype>};
  return static_cast<Dtype*>(blob.data_storage().Write(device, format));
}

}  // namespace caffe::core
