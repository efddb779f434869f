#pragma once

#include "caffe/batch_follower.hpp"
#include "caffe/layer_state.hpp"
#include "caffe/layers/box_layer.hpp"

namespace caffe {

namespace core {
class DetectionEvaluator;
}

inline namespace forks {

/// Judges detections (bottom 0) by AnnotatedData's objects (bottom 1). The top is 1 x 1 x rows x 5:
/// for each class -1, the class, its number of objects, -1, -1; and then for each detection its
/// image, class and score, whether it is right, and whether it is wrong.
template <typename Dtype>
class DetectionEvaluateLayer : public BoxLayer<Dtype>, public BatchFollower, public StatefulLayer {
 public:
  using BoxLayer<Dtype>::BoxLayer;
  CAFFE_LAYER_RULES(DetectionEvaluate, BoxLayer<Dtype>, .bottoms = 2, .tops = 1);
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void FollowBatch(const BlobBase& batch) override { batch_ = &batch; }
  std::optional<string> SaveState() override;
  void RestoreState(const string& state) override;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 private:
  std::shared_ptr<core::DetectionEvaluator> evaluator_;
  const BlobBase* batch_ = nullptr;
};

}  // namespace forks
}  // namespace caffe
