// The kernel sizes, strides and pads of the pooling layers, from all the ways to give them.
#pragma once

#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe {

/// For a Pooling whose bottom is `image`. Throws Error if the settings are wrong.
core::PoolGeometry ReadPoolGeometry(const PoolingParameter& p, const core::Shape& image);
/// Likewise for an NdPooling, with an entry for each spatial axis of `x`.
std::vector<core::PoolAxis> ReadNdWindows(const PoolingParameter& p, const core::Shape& x);

}  // namespace caffe
