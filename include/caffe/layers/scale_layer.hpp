#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Multiplies bottom 0 by bottom 1, or else by a learned blob, whose axes match those of bottom 0
/// from `axis` on. With `bias_term`, adds a learned blob of the same shape.
template <typename Dtype>
class ScaleLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Scale"; }
  int MinBottomBlobs() const override { return 1; }
  int MaxBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
