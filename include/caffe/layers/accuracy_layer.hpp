#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// The share of samples whose label (bottom 1) is among their `top_k` best scores (bottom 0). A
/// second top receives that share for each class.
CAFFE_OP_LAYER(Accuracy, Layer, .bottoms = 2, .tops = {1, 2}, .differentiable = 0);

}  // namespace caffe
