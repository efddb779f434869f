#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Draws the two items of a similar pair together, and pushes those of any other pair `margin`
/// apart. The bottoms are the first items, the second items, and a flag for each pair.
template <typename Dtype>
class ContrastiveLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "ContrastiveLoss"; }
  int ExactNumBottomBlobs() const override { return 3; }
  bool AllowForceBackward(const int bottom) const override { return bottom != 2; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
