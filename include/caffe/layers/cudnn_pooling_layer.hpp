#pragma once

#include "caffe/layers/pooling_layer.hpp"

namespace caffe {

/// One class serves every engine; docs/reference/engines.md says how to choose.
template <typename Dtype>
using CuDNNPoolingLayer = PoolingLayer<Dtype>;

}  // namespace caffe
