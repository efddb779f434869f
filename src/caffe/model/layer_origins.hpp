#pragma once

#include <string>

namespace caffe::core {

/// Whether a user's layer has taken the place of a built-in one, whose meaning it need not have.
bool IsReplacedLayerType(const std::string& type);

}  // namespace caffe::core
