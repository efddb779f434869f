#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = base ^ (shift + scale * x). The default base, -1, stands for e.
CAFFE_OP_LAYER(Exp, NeuronLayer);

}  // namespace caffe
