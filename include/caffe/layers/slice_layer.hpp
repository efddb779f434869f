#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Cuts its bottom along `axis`, at each `slice_point` or else into equal parts.
template <typename Dtype>
class SliceLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Slice"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
