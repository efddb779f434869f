#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = x where x is positive, and alpha * (e^x - 1) elsewhere.
template <typename Dtype>
class ELULayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "ELU"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
