#pragma once

#include "caffe/layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Sums or averages away the axes from `axis` on.
template <typename Dtype>
class ReductionLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Reduction"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
