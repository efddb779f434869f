#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Joins its bottoms along `axis`.
template <typename Dtype>
class ConcatLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Concat"; }
  int MinBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
