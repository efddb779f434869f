#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Picks, repeats or reorders the items of bottom 0, by the indices in bottom 1.
CAFFE_OP_LAYER(BatchReindex, Layer, .bottoms = 2, .tops = 1, .differentiable = 1);

}  // namespace caffe
