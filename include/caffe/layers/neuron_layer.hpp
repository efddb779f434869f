#pragma once

#include "caffe/layer.hpp"

namespace caffe {

/// The base of layers with one bottom, and one top of the same shape.
template <typename Dtype>
class NeuronLayer : public Layer<Dtype> {
 public:
  using Layer<Dtype>::Layer;
  int ExactNumTopBlobs() const override { return 1; }
  int ExactNumBottomBlobs() const override { return 1; }

  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    top.front()->ReshapeLike(*bottom.front());
  }
};

}  // namespace caffe
