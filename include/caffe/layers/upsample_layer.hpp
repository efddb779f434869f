#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// With one bottom, repeats each pixel. With a MAX Pooling's mask as the second, puts each value at
/// the place that the mask names, and zeros elsewhere.
CAFFE_OP_LAYER(Upsample, Layer, .bottoms = {1, 2}, .tops = 1, .differentiable = 1);

}  // namespace caffe::inline forks
