#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// In training, zeroes each element with probability `dropout_ratio` and scales the others to keep
/// the mean. Otherwise y = x.
template <typename Dtype>
class DropoutLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "Dropout"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
