#pragma once

#include "caffe/layers/sigmoid_layer.hpp"

namespace caffe {

/// One class serves every engine; docs/reference/engines.md says how to choose.
template <typename Dtype>
using CuDNNSigmoidLayer = SigmoidLayer<Dtype>;

}  // namespace caffe
