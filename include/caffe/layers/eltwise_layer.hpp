#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// The weighted sum, the product or the maximum of bottoms of one shape.
CAFFE_OP_LAYER(Eltwise, Layer, .bottoms = core::AtLeast(2), .tops = 1);

}  // namespace caffe
