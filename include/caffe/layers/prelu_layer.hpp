#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// A leaky ReLU that learns its slope: one for each channel, or one for all.
CAFFE_OP_LAYER(PReLU, NeuronLayer);

}  // namespace caffe
