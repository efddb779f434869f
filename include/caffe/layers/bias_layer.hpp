#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Adds to bottom 0 either bottom 1 or a learned blob, whose axes match those of bottom 0 from
/// `axis` on.
template <typename Dtype>
class BiasLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Bias"; }
  int MinBottomBlobs() const override { return 1; }
  int MaxBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
