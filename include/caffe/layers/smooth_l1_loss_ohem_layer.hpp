#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// SmoothL1Loss, divided as loss_param says. A second top receives each pixel's loss, summed over
/// the channels, and passes no gradient back.
CAFFE_OP_LAYER(SmoothL1LossOHEM, LossLayer, .bottoms = {2, 3}, .tops = {1, 2}, .differentiable = 2);

}  // namespace caffe::inline forks
