#include "caffe/net/feeds/batches.hpp"

#include <unordered_map>

#include "caffe/batch_follower.hpp"

namespace caffe::core {

template <typename Dtype>
void ShowBatches(const Net<Dtype>& net) {
  std::unordered_map<const BlobBase*, const BlobBase*> starts;
  for (size_t id = 0; id < net.layers().size(); ++id) {
    if (net.bottom_vecs()[id].empty()) continue;
    const BlobBase* first = net.bottom_vecs()[id][0];
    const BlobBase* start = starts.try_emplace(first, first).first->second;
    for (const BlobBase* top : net.top_vecs()[id]) starts[top] = start;
    if (auto* follower = dynamic_cast<BatchFollower*>(net.layers()[id].get())) {
      follower->FollowBatch(*start);
    }
  }
}

template void ShowBatches(const Net<float>&);
template void ShowBatches(const Net<double>&);

}  // namespace caffe::core
