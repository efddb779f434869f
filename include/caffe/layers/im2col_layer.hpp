#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Lays out what a convolution's kernel sees in each window as the channels of one pixel.
CAFFE_OP_LAYER(Im2col, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe
