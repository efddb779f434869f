#pragma once

#include <string>

namespace caffe::core {

/// Whether the type is the library's own, and no user's layer has taken its place.
bool IsBuiltinLayerType(const std::string& type);

}  // namespace caffe::core
