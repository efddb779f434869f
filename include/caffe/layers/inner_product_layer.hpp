#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = x W^T + b, where the axes from `axis` on make one row of x. W is num_output x inputs, or
/// with `transpose` the other way round.
CAFFE_OP_LAYER(InnerProduct, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe
