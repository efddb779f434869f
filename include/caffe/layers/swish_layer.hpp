#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = x * sigmoid(beta * x)
CAFFE_OP_LAYER(Swish, NeuronLayer);

}  // namespace caffe
