#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// The sum of Huber's loss of bottom 0 minus bottom 1, over the batch size. A third bottom
/// multiplies the differences, and a fourth the losses.
template <typename Dtype>
class SmoothL1LossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "SmoothL1Loss"; }
  int ExactNumBottomBlobs() const override { return -1; }
  int MinBottomBlobs() const override { return 2; }
  int MaxBottomBlobs() const override { return 4; }
  bool AllowForceBackward(const int bottom) const override { return bottom < 2; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
