#pragma once

#include "caffe/layers/tanh_layer.hpp"

namespace caffe {

/// One class serves every engine; docs/reference/engines.md says how to choose.
template <typename Dtype>
using CuDNNTanHLayer = TanHLayer<Dtype>;

}  // namespace caffe
