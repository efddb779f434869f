#pragma once

#include "caffe/layers/lrn_layer.hpp"

namespace caffe {

/// One class serves every engine; docs/reference/engines.md says how to choose.
template <typename Dtype>
using CuDNNLCNLayer = LRNLayer<Dtype>;

}  // namespace caffe
