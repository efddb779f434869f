#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// The matrix products of two bottoms' last two axes. The axes before those broadcast.
CAFFE_OP_LAYER(MatMul, Layer, .bottoms = 2, .tops = 1);

}  // namespace caffe::inline forks
