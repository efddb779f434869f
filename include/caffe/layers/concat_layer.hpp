#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Joins its bottoms along `axis`.
CAFFE_OP_LAYER(Concat, Layer, .bottoms = core::AtLeast(1), .tops = 1);

}  // namespace caffe
