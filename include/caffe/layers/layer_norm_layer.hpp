#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Gives the values along some axes a mean of 0 and a variance of 1, then scales and shifts them.
CAFFE_OP_LAYER(LayerNorm, Layer, .bottoms = 1, .tops = 1);

/// The same without subtracting the mean.
CAFFE_OP_LAYER(RMSNorm, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe::inline forks
