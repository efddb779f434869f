#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// In training, zeroes each element with probability `dropout_ratio` and scales the others to keep
/// the mean. Otherwise y = x.
CAFFE_OP_LAYER(Dropout, NeuronLayer);

}  // namespace caffe
