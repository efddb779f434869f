#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// The cross-entropy between the softmax of bottom 0 and the class numbers in bottom 1. A second
/// top receives the probabilities, and passes no gradient back.
CAFFE_OP_LAYER(SoftmaxWithLoss, LossLayer, .tops = {1, 2});

}  // namespace caffe
