#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Gives its one learned blob as a top.
CAFFE_OP_LAYER(Parameter, Layer, .bottoms = 0, .tops = 1);

}  // namespace caffe
