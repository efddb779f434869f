#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Multiplies bottom 0 by bottom 1, or else by a learned blob, whose axes match those of bottom 0
/// from `axis` on. With `bias_term`, adds a learned blob of the same shape.
CAFFE_OP_LAYER(Scale, Layer, .bottoms = {1, 2}, .tops = 1);

}  // namespace caffe
