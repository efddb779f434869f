#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = tanh(x)
CAFFE_OP_LAYER(TanH, NeuronLayer);

}  // namespace caffe
