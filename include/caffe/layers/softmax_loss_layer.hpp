#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// The cross-entropy between the softmax of bottom 0 and the class numbers in bottom 1. A second
/// top receives the probabilities, and passes no gradient back.
template <typename Dtype>
class SoftmaxWithLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "SoftmaxWithLoss"; }
  int ExactNumTopBlobs() const override { return -1; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
