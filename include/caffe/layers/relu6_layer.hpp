#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// A ReLU whose results end at 6.
CAFFE_OP_LAYER(ReLU6, NeuronLayer);

}  // namespace caffe::inline forks
