#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Gives each item, or each pixel, a Euclidean length of 1, and multiplies by its blob: one scale,
/// or one for each channel. Without norm_param and param entries it has no blob.
CAFFE_OP_LAYER(Normalize, NeuronLayer);

}  // namespace caffe::inline forks
