#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// The cross-entropy of sigmoid(x) against a target between 0 and 1 for each element.
CAFFE_OP_LAYER(SigmoidCrossEntropyLoss, LossLayer);

}  // namespace caffe
