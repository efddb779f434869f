#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Sums or averages away the axes from `axis` on.
CAFFE_OP_LAYER(Reduction, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe
