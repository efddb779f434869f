#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Joins `tiles` copies of its bottom along `axis`, or as many as give a second bottom's size
/// there.
CAFFE_OP_LAYER(Tile, Layer, .bottoms = {1, 2}, .tops = 1, .differentiable = 1);

}  // namespace caffe
