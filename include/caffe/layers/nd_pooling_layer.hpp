#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// The maximum or the mean of each window, over any number of spatial axes. The top's sizes are
/// rounded down.
CAFFE_OP_LAYER(NdPooling, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe::inline forks
