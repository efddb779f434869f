#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = 1 where x is above `threshold`, and 0 elsewhere. It has no gradient.
template <typename Dtype>
class ThresholdLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "Threshold"; }
  bool AllowForceBackward(const int bottom) const override { return false; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
