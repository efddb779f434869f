#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Reads blobs so that they are not among the net's outputs. Their gradient is 0.
CAFFE_OP_LAYER(Silence, Layer, .bottoms = core::AtLeast(1), .tops = 0);

}  // namespace caffe
