#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Tops that fillers write: constant ones once, at set-up, and the others in every forward pass.
template <typename Dtype>
class DummyDataLayer : public OpLayer<Layer<Dtype>> {
 public:
  CAFFE_OP_LAYER_MEMBERS(DummyData, Layer, .bottoms = 0, .tops = core::AtLeast(1));
  bool lowers() const override;
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
