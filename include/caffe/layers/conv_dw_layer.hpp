#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// A Convolution with one filter for each channel, whatever group and num_output say.
CAFFE_OP_LAYER(ConvolutionDepthwise, Layer, .bottoms = core::AtLeast(1), .tops = core::AtLeast(1),
               .top_per_bottom = true);

}  // namespace caffe::inline forks
