#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// The maximum, the mean or a random pixel of each window. With MAX, a second top receives the
/// place of each maximum, as row * width + column.
template <typename Dtype>
class PoolingLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Pooling"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override {
    return this->layer_param_.pooling_param().pool() == PoolingParameter::MAX ? 2 : 1;
  }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
