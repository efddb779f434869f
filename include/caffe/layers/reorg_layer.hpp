#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Divides the height and width by `stride` and multiplies the channels by its square, in Darknet's
/// order of elements; or with `reverse`, the other way.
CAFFE_OP_LAYER(Reorg, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe::inline forks
