#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Replaces each index by its row of a learned table, plus a bias.
CAFFE_OP_LAYER(Embed, Layer, .bottoms = 1, .tops = 1, .differentiable = 0);

}  // namespace caffe
