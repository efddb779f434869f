#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// SoftmaxWithLoss, with a third top that receives each label's own loss, and passes no gradient
/// back.
CAFFE_OP_LAYER(SoftmaxWithLossOHEM, LossLayer, .tops = {1, 3});

}  // namespace caffe::inline forks
