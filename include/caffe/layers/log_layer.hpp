#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = the logarithm of shift + scale * x. The default base, -1, stands for e.
CAFFE_OP_LAYER(Log, NeuronLayer);

}  // namespace caffe
