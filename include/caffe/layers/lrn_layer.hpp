#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = x / (k + alpha * m) ^ beta, where m is the mean of x^2 over the `local_size` channels around
/// x. WITHIN_CHANNEL takes it over a square of pixels instead, and 1 for k.
CAFFE_OP_LAYER(LRN, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe
