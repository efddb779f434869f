#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Bilinear resizing that keeps the corner pixels in place. A second bottom lends its height and
/// width.
CAFFE_OP_LAYER(Interp, Layer, .bottoms = {1, 2}, .tops = 1, .differentiable = 1);

}  // namespace caffe::inline forks
