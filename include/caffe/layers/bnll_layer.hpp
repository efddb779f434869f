#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = ln(1 + e^x)
template <typename Dtype>
class BNLLLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "BNLL"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
