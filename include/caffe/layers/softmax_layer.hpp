#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = e^x, divided by its sum along `axis`.
template <typename Dtype>
class SoftmaxLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Softmax"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
