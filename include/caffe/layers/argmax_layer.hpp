#pragma once

#include "caffe/layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Finds the `top_k` largest values of each item, or along one axis. It has no gradient.
template <typename Dtype>
class ArgMaxLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "ArgMax"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AllowForceBackward(const int bottom) const override { return false; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
