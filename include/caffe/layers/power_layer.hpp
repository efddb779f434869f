#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = (shift + scale * x) ^ power
CAFFE_OP_LAYER(Power, NeuronLayer);

}  // namespace caffe
