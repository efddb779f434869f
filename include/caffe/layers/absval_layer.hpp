#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = |x|
CAFFE_OP_LAYER(AbsVal, NeuronLayer);

}  // namespace caffe
