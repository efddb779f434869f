#pragma once

#include "caffe/layers/recurrent_layer.hpp"

namespace caffe {

/// h[t] = tanh(W_x x[t] + b + W_h h[t - 1]), and the top is tanh(W_o h[t] + b_o).
template <typename Dtype>
class RNNLayer : public RecurrentLayer<Dtype> {
 public:
  explicit RNNLayer(const LayerParameter& param) : RecurrentLayer<Dtype>(param, 1) {}
  const char* type() const override { return "RNN"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
