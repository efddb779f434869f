#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Gives each channel of each item, or each whole item, a mean of 0 and a deviation of 1.
CAFFE_OP_LAYER(MVN, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe
