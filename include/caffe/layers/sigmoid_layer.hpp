#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = 1 / (1 + e^-x)
template <typename Dtype>
class SigmoidLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "Sigmoid"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
