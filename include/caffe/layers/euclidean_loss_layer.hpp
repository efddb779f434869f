#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Half the squared distance between the two bottoms, averaged over the batch.
template <typename Dtype>
class EuclideanLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "EuclideanLoss"; }
  bool AllowForceBackward(const int bottom) const override { return true; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
