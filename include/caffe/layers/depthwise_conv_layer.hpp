#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// A Convolution whose group and num_output default to the bottom's channels.
CAFFE_OP_LAYER(DepthwiseConvolution, Layer, .bottoms = core::AtLeast(1), .tops = core::AtLeast(1),
               .top_per_bottom = true);

}  // namespace caffe::inline forks
