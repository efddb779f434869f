#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// A ReLU whose results end at 6.
template <typename Dtype>
class ReLU6Layer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "ReLU6"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
