#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// SSD's default boxes for each cell of bottom 0, as shares of the image that is bottom 1. The top
/// is 1 x 2 x (4 * boxes): their corners, and then their variances.
CAFFE_OP_LAYER(PriorBox, Layer, .bottoms = 2, .tops = 1);

}  // namespace caffe::inline forks
