#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Adds to bottom 0 either bottom 1 or a learned blob, whose axes match those of bottom 0 from
/// `axis` on.
CAFFE_OP_LAYER(Bias, Layer, .bottoms = {1, 2}, .tops = 1);

}  // namespace caffe
