#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// SmoothL1Loss, divided as loss_param says. A second top receives each pixel's loss, summed over
/// the channels, and passes no gradient back.
template <typename Dtype>
class SmoothL1LossOHEMLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "SmoothL1LossOHEM"; }
  int ExactNumBottomBlobs() const override { return -1; }
  int MinBottomBlobs() const override { return 2; }
  int MaxBottomBlobs() const override { return 3; }
  int ExactNumTopBlobs() const override { return -1; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }
  bool AllowForceBackward(const int bottom) const override { return bottom < 2; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
