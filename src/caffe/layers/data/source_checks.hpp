// Checks of the sources of the built-in data layers that can be made before they are read.
#pragma once

#include <string>
#include <vector>

#include "caffe/ops/loss/softmax.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// What a later layer requires of the labels in one top of a data layer.
struct LabelRequirement {
  int top;
  int64_t classes;
  LabelRule rule;
  /// The site of that later layer.
  std::string reader;
};

bool HasSourceCheck(const LayerParameter& layer);

/// Throws Error, naming the record, if a file that the layer lists is missing or a label does not
/// meet a requirement. It decodes no image, and stops after a few seconds.
void CheckSource(const LayerParameter& layer, const std::vector<LabelRequirement>& requirements);

}  // namespace caffe::core
