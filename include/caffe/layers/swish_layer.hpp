#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = x * sigmoid(beta * x)
template <typename Dtype>
class SwishLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "Swish"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
