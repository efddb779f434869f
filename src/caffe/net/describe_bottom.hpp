#pragma once

#include "caffe/base/shape.hpp"
#include "caffe/error.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// `bottom "conv3" is 8x64x14x14`. A layer that is used by itself may have no names for them.
inline std::string DescribeBottom(const LayerParameter& layer, int index, const Shape& shape) {
  const std::string name =
      index < layer.bottom_size() ? Text('"', layer.bottom(index), '"') : Text(index);
  return Text("bottom ", name, " is ", shape);
}

}  // namespace caffe::core
