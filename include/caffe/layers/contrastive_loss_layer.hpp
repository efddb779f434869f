#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Draws the two items of a similar pair together, and pushes those of any other pair `margin`
/// apart. The bottoms are the first items, the second items, and a flag for each pair.
CAFFE_OP_LAYER(ContrastiveLoss, LossLayer, .bottoms = 3, .differentiable = 2);

}  // namespace caffe
