#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Rounds to one of 256 values, so that the layers after it can read bytes.
CAFFE_OP_LAYER(Quantize, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe::inline forks
