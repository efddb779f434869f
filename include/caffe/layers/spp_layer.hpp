#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Spatial pyramid pooling: pools each channel over grids of 1x1, 2x2, 4x4 and more cells.
CAFFE_OP_LAYER(SPP, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe
