#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = ln(1 + e^x)
CAFFE_OP_LAYER(BNLL, NeuronLayer);

}  // namespace caffe
