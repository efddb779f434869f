#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = tanh(x)
template <typename Dtype>
class TanHLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "TanH"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
