#pragma once

#include <string>
#include <vector>

#include "caffe/proto/caffe.pb.h"

namespace caffe {

/// Copies `net` with a Split layer after each top that has several readers, a loss weight counting
/// as one, so that every blob has one reader and one gradient. `origins`, if given, gets for each
/// layer of the result the index of the layer of `net` that it is, or that it follows.
void InsertSplits(const NetParameter& net, NetParameter* result,
                  std::vector<int>* origins = nullptr);

std::string SplitLayerName(const std::string& layer, const std::string& blob, int top);
std::string SplitBlobName(const std::string& layer, const std::string& blob, int top, int reader);

}  // namespace caffe
