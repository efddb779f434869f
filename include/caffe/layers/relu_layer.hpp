#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = x where x is positive, and negative_slope * x elsewhere.
CAFFE_OP_LAYER(ReLU, NeuronLayer);

}  // namespace caffe
