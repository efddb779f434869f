#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// The one-against-all loss of a support vector machine, plain (L1) or squared (L2).
CAFFE_OP_LAYER(HingeLoss, LossLayer);

}  // namespace caffe
