#pragma once

#include "caffe/layers/builtin_layer.hpp"

// Forks have layers of this name, whose classes must not collide with this one.
namespace caffe::inline forks {

/// Resamples the axes after the channels, as ONNX's Resize does. A second bottom lends its sizes.
CAFFE_OP_LAYER(Interpolate, Layer, .bottoms = {1, 2}, .tops = 1, .differentiable = 1);

}  // namespace caffe::inline forks
