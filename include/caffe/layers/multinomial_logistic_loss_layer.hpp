#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// The mean of -ln(the label's probability), for a bottom that already holds probabilities.
template <typename Dtype>
class MultinomialLogisticLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "MultinomialLogisticLoss"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
