#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// The weighted sum, the product or the maximum of bottoms of one shape.
template <typename Dtype>
class EltwiseLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Eltwise"; }
  int MinBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
