#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = the logarithm of shift + scale * x. The default base, -1, stands for e.
template <typename Dtype>
class LogLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "Log"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
