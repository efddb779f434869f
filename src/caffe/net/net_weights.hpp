#pragma once

#include <string_view>

#include "caffe/net.hpp"

namespace caffe::core {

/// Like CopyTrainedLayersFromBinaryProto, for the bytes of such a file. Errors call them `name`.
void LoadWeightBytes(Net<float>& net, std::string_view bytes, const std::string& name);

}  // namespace caffe::core
