#pragma once

#include "caffe/layers/relu_layer.hpp"

namespace caffe {

/// One class serves every engine; docs/reference/engines.md says how to choose.
template <typename Dtype>
using CuDNNReLULayer = ReLULayer<Dtype>;

}  // namespace caffe
