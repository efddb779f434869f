#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Half the squared distance from each item of bottom 0 to the centre of its class in bottom 1,
/// averaged over the items. Its blob holds the centres. Their diff is not the loss's gradient, but
/// the step of Wen et al.: the sum of a centre's offsets from its items, over their number plus 1.
CAFFE_OP_LAYER(CenterLoss, LossLayer);

}  // namespace caffe::inline forks
