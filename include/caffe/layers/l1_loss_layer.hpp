#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// The sum of the absolute differences between the two bottoms, over the batch size.
CAFFE_OP_LAYER(L1Loss, LossLayer, .differentiable = 2);

}  // namespace caffe::inline forks
