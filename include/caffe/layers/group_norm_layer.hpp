#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Normalises each group of channels of each item.
CAFFE_OP_LAYER(GroupNorm, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe::inline forks
