#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// video-caffe's name for a Convolution.
CAFFE_OP_LAYER(NdConvolution, Layer, .bottoms = core::AtLeast(1), .tops = core::AtLeast(1),
               .top_per_bottom = true);

}  // namespace caffe::inline forks
