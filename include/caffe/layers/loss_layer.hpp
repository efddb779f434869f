#pragma once

#include "caffe/layer.hpp"

namespace caffe {

/// Probabilities are raised to this before their logarithm is taken.
inline constexpr float kLOG_THRESHOLD = 1e-20F;

/// The base of layers that compare predictions (bottom 0) with targets (bottom 1), and give one
/// number whose loss weight defaults to 1.
template <typename Dtype>
class LossLayer : public Layer<Dtype> {
 public:
  using Layer<Dtype>::Layer;
  int ExactNumTopBlobs() const override { return 1; }
  int ExactNumBottomBlobs() const override { return 2; }
  bool AllowForceBackward(const int bottom) const override { return bottom != 1; }
  bool AutoTopBlobs() const override { return true; }

  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    if (this->layer_param_.loss_weight_size() > 0) return;
    for (size_t i = 0; i < top.size(); ++i) this->layer_param_.add_loss_weight(i == 0 ? 1 : 0);
  }

  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    if (bottom[0]->shape(0) != bottom[1]->shape(0)) {
      throw Error("there are ", bottom[0]->shape(0), " predictions but ", bottom[1]->shape(0),
                  " targets");
    }
    top.front()->Reshape(vector<int>());
  }
};

}  // namespace caffe
