#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// The maxima of bottom 0 over a grid of cells in each region of bottom 1, whose rows are an image
/// index, x1, y1, x2 and y2.
CAFFE_OP_LAYER(ROIPooling, Layer, .bottoms = 2, .tops = 1, .differentiable = 1);

}  // namespace caffe::inline forks
