// Stored blobs that other forks of Caffe wrote in ways of their own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "caffe/base/shape.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Whether a blob has NVCaffe's raw_data or raw_diff.
bool HasRawValues(const BlobProto& blob);
/// The blob with those moved to Caffe's fields. Throws Error if they are damaged.
BlobProto WithRawValuesDecoded(BlobProto blob);

/// The name and the blobs of `stored`, as a layer of that type and those blob shapes needs them;
/// or nothing, if no fork stores such a layer differently. Throws as WithRawValuesDecoded does.
std::optional<LayerParameter> AdaptForkWeights(const LayerParameter& stored,
                                               const std::string& type,
                                               const std::vector<Shape>& shapes);

}  // namespace caffe::core
