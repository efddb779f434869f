#pragma once

#include "caffe/net.hpp"

namespace caffe::core {

/// Shows each BatchFollower of `net` its batch.
template <typename Dtype>
void ShowBatches(const Net<Dtype>& net);

}  // namespace caffe::core
