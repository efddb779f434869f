#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = x, held between `min` and `max`.
template <typename Dtype>
class ClipLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "Clip"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
