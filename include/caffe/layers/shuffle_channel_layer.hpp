#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Interleaves `group` equal runs of channels.
CAFFE_OP_LAYER(ShuffleChannel, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe::inline forks
