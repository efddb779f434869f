// Messages as the bytes of files. `file` is the name for the FileErrors that they throw.
#pragma once

#include <string>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

std::string EncodeMessage(const google::protobuf::Message& message, const std::string& file);

/// A .caffemodel.h5, with the group "diff" if `diffs`.
std::string EncodeHdf5Weights(const NetParameter& weights, bool diffs, const std::string& file);

}  // namespace caffe::core
