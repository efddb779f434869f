#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = x where x is positive, and alpha * (e^x - 1) elsewhere.
CAFFE_OP_LAYER(ELU, NeuronLayer);

}  // namespace caffe
