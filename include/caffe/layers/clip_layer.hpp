#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = x, held between `min` and `max`.
CAFFE_OP_LAYER(Clip, NeuronLayer);

}  // namespace caffe
