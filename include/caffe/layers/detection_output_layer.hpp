#pragma once

#include "caffe/layer_state.hpp"
#include "caffe/layers/box_layer.hpp"

namespace caffe {

namespace core {
class DetectionFiles;
}

inline namespace forks {

/// SSD's detections, from offsets, class probabilities and priors. The top is 1 x 1 x rows x 7:
/// image, class, score, left, top, right, bottom. A fourth bottom is not read.
template <typename Dtype>
class DetectionOutputLayer : public BoxLayer<Dtype>, public StatefulLayer {
 public:
  using BoxLayer<Dtype>::BoxLayer;
  CAFFE_LAYER_RULES(DetectionOutput, BoxLayer<Dtype>, .bottoms = {3, 4}, .tops = 1);
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  std::optional<string> SaveState() override;
  void RestoreState(const string& state) override;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 private:
  /// Null unless `save_output_param` asks for them.
  std::shared_ptr<core::DetectionFiles> files_;
};

}  // namespace forks
}  // namespace caffe
