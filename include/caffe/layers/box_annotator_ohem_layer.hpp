#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Takes regions, their losses, their labels and the weights of their box losses. Passes on the
/// last two for the roi_per_img regions of each image with the highest losses, and ignore_label and
/// zeros for the rest.
CAFFE_OP_LAYER(BoxAnnotatorOHEM, Layer, .bottoms = 4, .tops = 2, .differentiable = 0);

}  // namespace caffe::inline forks
