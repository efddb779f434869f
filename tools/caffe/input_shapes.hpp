#pragma once

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::cli {

/// Applies --shape, which is "1x3x8x8" for the first input or "data=1x3x8x8,label=1" for any, to
/// the layers of `net` that are in its state and have no bottoms. Those that it names become Input
/// layers. A data layer's other tops get one value, or one box, for each sample.
void ForceInputShapes(const string& flag, NetParameter& net);

}  // namespace caffe::cli
