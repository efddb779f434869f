#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = |x|
template <typename Dtype>
class AbsValLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "AbsVal"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
