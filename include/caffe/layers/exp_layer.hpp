#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = base ^ (shift + scale * x). The default base, -1, stands for e.
template <typename Dtype>
class ExpLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "Exp"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
