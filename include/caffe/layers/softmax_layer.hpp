#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = e^x, divided by its sum along `axis`.
CAFFE_OP_LAYER(Softmax, Layer, .bottoms = 1, .tops = 1);

}  // namespace caffe
