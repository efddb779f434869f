#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// a * x + y of its three bottoms, where a has one value for each channel of each item.
CAFFE_OP_LAYER(Axpy, Layer, .bottoms = 3, .tops = 1);

}  // namespace caffe::inline forks
