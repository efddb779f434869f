#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::core {
class BoxFinder;
}

namespace caffe::inline forks {

/// The base of layers whose tops are lists of boxes, as long as the bottoms' values make them. So
/// on a GPU each pass waits for those. Their gradients are 0.
template <typename Dtype>
class BoxLayer : public Layer<Dtype> {
 public:
  using Layer<Dtype>::Layer;
  bool AllowForceBackward(const int bottom) const override { return false; }

 protected:
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override;
  /// Works on the device of the present mode.
  core::BoxFinder& finder();

 private:
  std::shared_ptr<core::BoxFinder> finder_;
};

CAFFE_EXTERN_CLASS(BoxLayer);

}  // namespace caffe::inline forks
