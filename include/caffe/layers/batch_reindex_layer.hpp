#pragma once

#include "caffe/layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Picks, repeats or reorders the items of bottom 0, by the indices in bottom 1.
template <typename Dtype>
class BatchReindexLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "BatchReindex"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AllowForceBackward(const int bottom) const override { return bottom == 0; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
