#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = x / (k + alpha * m) ^ beta, where m is the mean of x^2 over the `local_size` channels around
/// x. WITHIN_CHANNEL takes it over a square of pixels instead, and 1 for k.
template <typename Dtype>
class LRNLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "LRN"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
