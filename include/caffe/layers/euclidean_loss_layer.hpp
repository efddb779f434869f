#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Half the squared distance between the two bottoms, averaged over the batch.
CAFFE_OP_LAYER(EuclideanLoss, LossLayer, .differentiable = 2);

}  // namespace caffe
