// The SSD fork's lists of classes and of images. Every failure is a FileError.
#pragma once

#include <string>
#include <vector>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Each item has a name and a label.
LabelMap ReadLabelMap(const std::string& path);

struct NamedSize {
  std::string name;
  int height, width;
};

/// At least one line of `name height width`.
std::vector<NamedSize> ReadNamedSizes(const std::string& path);

}  // namespace caffe::core
