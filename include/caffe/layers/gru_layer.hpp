#pragma once

#include "caffe/layers/recurrent_layer.hpp"

namespace caffe::inline forks {

/// A gated recurrent unit, as PyTorch and cuDNN define it. Its state is the output h.
template <typename Dtype>
class GRULayer : public RecurrentLayer<Dtype> {
 public:
  explicit GRULayer(const LayerParameter& param) : RecurrentLayer<Dtype>(param, 1) {}
  const char* type() const override { return "GRU"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe::inline forks
