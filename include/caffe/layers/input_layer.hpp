#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Blobs that the user fills. It has one `shape` for all tops, one for each, or none.
template <typename Dtype>
class InputLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Input"; }
  int ExactNumBottomBlobs() const override { return 0; }
  int MinTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
