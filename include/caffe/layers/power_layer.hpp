#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = (shift + scale * x) ^ power
template <typename Dtype>
class PowerLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "Power"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
