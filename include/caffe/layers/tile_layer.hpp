#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Joins `tiles` copies of its bottom along `axis`.
CAFFE_OP_LAYER(Tile, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe
