#pragma once

#include "caffe/layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Gives its one learned blob as a top.
template <typename Dtype>
class ParameterLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Parameter"; }
  int ExactNumBottomBlobs() const override { return 0; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
