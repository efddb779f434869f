#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// An element-wise expression of the bottoms and of learned parameters.
CAFFE_OP_LAYER(Formula, Layer, .bottoms = core::AtLeast(1), .tops = 1);

}  // namespace caffe::inline forks
