// What a rank holds apart from weights and history: its random engine, and its layers' states.
#pragma once

#include <vector>

#include "caffe/net.hpp"

namespace caffe::core {

/// Whether the layer makes batches that cannot be asked for again, as a Python data layer does.
template <typename Dtype>
bool IsUnseekableSource(const Net<Dtype>& net, int layer);

/// Of the calling thread. `nets` are the training net and the test nets.
template <typename Dtype>
RankState SaveRank(const std::vector<Net<Dtype>*>& nets);

/// Gives the calling thread its part of `run`. With another number of ranks than was saved, all go
/// on from rank 0's place in the data. `key` seeds the engine of a rank that has no part.
template <typename Dtype>
void RestoreRank(const RunState& run, uint64_t key, const std::vector<Net<Dtype>*>& nets);

}  // namespace caffe::core
