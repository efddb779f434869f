#pragma once

#include <string>

namespace caffe::core {

/// To follow the message that `path` does not exist: `; did you mean "data/train.txt"?`, or
/// nothing.
std::string HintForMissing(const std::string& path);

}  // namespace caffe::core
