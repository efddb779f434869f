#pragma once

#include "caffe/layers/deconv_layer.hpp"

namespace caffe {

/// One class serves every engine; docs/reference/engines.md says how to choose.
template <typename Dtype>
using CuDNNDeconvolutionLayer = DeconvolutionLayer<Dtype>;

}  // namespace caffe
