// Messages as the bytes of files. `file` is the name for the FileErrors that they throw.
#pragma once

#include <hdf5.h>

#include <string>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

std::string EncodeMessage(const google::protobuf::Message& message, const std::string& file);

/// A .caffemodel.h5, with the group "diff" if `diffs`.
std::string EncodeHdf5Weights(const NetParameter& weights, bool diffs, const std::string& file);

/// Makes a dataset of the blob's data, or else of its diff.
void WriteHdf5Blob(hid_t parent, const std::string& name, const BlobProto& blob, bool diff = false);

}  // namespace caffe::core
