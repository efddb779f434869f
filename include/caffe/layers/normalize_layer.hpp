#pragma once

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// Gives each item, or each pixel, a Euclidean length of 1, and multiplies by its blob: one scale,
/// or one for each channel. Without norm_param and param entries it has no blob.
template <typename Dtype>
class NormalizeLayer : public OpLayer<NeuronLayer<Dtype>> {
 public:
  using OpLayer<NeuronLayer<Dtype>>::OpLayer;
  const char* type() const override { return "Normalize"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
