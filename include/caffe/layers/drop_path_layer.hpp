#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Stochastic depth: in training it zeroes whole items of a batch, and scales up the others.
CAFFE_OP_LAYER(DropPath, NeuronLayer);

}  // namespace caffe::inline forks
