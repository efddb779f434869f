#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// The cross-entropy of sigmoid(x) against a target between 0 and 1 for each element.
template <typename Dtype>
class SigmoidCrossEntropyLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "SigmoidCrossEntropyLoss"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
