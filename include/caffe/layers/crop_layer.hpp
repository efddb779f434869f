#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Cuts bottom 0 to the sizes that bottom 1 has from `axis` on.
CAFFE_OP_LAYER(Crop, Layer, .bottoms = 2, .tops = 1);

}  // namespace caffe
