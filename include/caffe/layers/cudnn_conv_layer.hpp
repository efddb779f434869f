#pragma once

#include "caffe/layers/conv_layer.hpp"

namespace caffe {

/// One class serves every engine; docs/reference/engines.md says how to choose.
template <typename Dtype>
using CuDNNConvolutionLayer = ConvolutionLayer<Dtype>;

}  // namespace caffe
