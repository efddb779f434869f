#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = x W^T + b, where the axes from `axis` on make one row of x. W is num_output x inputs, or
/// with `transpose` the other way round.
template <typename Dtype>
class InnerProductLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "InnerProduct"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
