#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Tops that fillers write: constant ones once, at set-up, and the others in every forward pass.
template <typename Dtype>
class DummyDataLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "DummyData"; }
  int ExactNumBottomBlobs() const override { return 0; }
  int MinTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
  bool lowers() const override;
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
