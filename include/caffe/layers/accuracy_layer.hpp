#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// The share of samples whose label (bottom 1) is among their `top_k` best scores (bottom 0). A
/// second top receives that share for each class.
template <typename Dtype>
class AccuracyLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Accuracy"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }
  bool AllowForceBackward(const int bottom) const override { return false; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
