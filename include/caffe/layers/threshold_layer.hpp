#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = 1 where x is above `threshold`, and 0 elsewhere. It has no gradient.
CAFFE_OP_LAYER(Threshold, NeuronLayer, .differentiable = 0);

}  // namespace caffe
