#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// The one-against-all loss of a support vector machine, plain (L1) or squared (L2).
template <typename Dtype>
class HingeLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "HingeLoss"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
