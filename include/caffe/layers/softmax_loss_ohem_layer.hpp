#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// SoftmaxWithLoss, with a third top that receives each label's own loss, and passes no gradient
/// back.
template <typename Dtype>
class SoftmaxWithLossOHEMLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "SoftmaxWithLossOHEM"; }
  int ExactNumTopBlobs() const override { return -1; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 3; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
