#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Reverses the order along `axis`.
CAFFE_OP_LAYER(Reverse, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe::inline forks
