#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = 1 / (1 + e^-x)
CAFFE_OP_LAYER(Sigmoid, NeuronLayer);

}  // namespace caffe
