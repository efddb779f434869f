#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// The sum of Huber's loss of bottom 0 minus bottom 1, over the batch size. A third bottom
/// multiplies the differences, and a fourth the losses.
CAFFE_OP_LAYER(SmoothL1Loss, LossLayer, .bottoms = {2, 4}, .differentiable = 2);

}  // namespace caffe::inline forks
