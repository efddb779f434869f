#pragma once

#include "caffe/layers/softmax_layer.hpp"

namespace caffe {

/// One class serves every engine; docs/reference/engines.md says how to choose.
template <typename Dtype>
using CuDNNSoftmaxLayer = SoftmaxLayer<Dtype>;

}  // namespace caffe
