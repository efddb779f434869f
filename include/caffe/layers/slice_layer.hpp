#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Cuts its bottom along `axis`, at each `slice_point` or else into equal parts.
CAFFE_OP_LAYER(Slice, Layer, .bottoms = 1, .tops = core::AtLeast(1));

}  // namespace caffe
