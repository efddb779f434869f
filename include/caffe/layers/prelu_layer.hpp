#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// A leaky ReLU that learns its slope: one for each channel, or one for all.
template <typename Dtype>
class PReLULayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "PReLU"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
