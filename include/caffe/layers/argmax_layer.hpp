#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Finds the `top_k` largest values of each item, or along one axis. It has no gradient.
CAFFE_OP_LAYER(ArgMax, Layer, .bottoms = 1, .tops = 1, .differentiable = 0);

}  // namespace caffe
