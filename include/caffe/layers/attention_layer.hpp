#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Multi-head attention over tokens whose channels are the last axis.
CAFFE_OP_LAYER(Attention, Layer, .bottoms = {1, 4}, .tops = 1);

}  // namespace caffe::inline forks
