#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Like ROIPooling, but it takes means, and each cell of the grid reads channels of its own.
CAFFE_OP_LAYER(PSROIPooling, Layer, .bottoms = 2, .tops = 1, .differentiable = 1);

}  // namespace caffe::inline forks
