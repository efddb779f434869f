#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Merges the axes from `axis` to `end_axis` into one. The top shares the bottom's data.
template <typename Dtype>
class FlattenLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Flatten"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
