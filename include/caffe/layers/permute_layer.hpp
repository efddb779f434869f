#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Puts the axes into another order.
CAFFE_OP_LAYER(Permute, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe::inline forks
