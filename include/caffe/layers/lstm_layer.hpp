#pragma once

#include "caffe/layers/recurrent_layer.hpp"

namespace caffe {

/// Long short-term memory, without peepholes. Its states are the output h and the cell c.
template <typename Dtype>
class LSTMLayer : public RecurrentLayer<Dtype> {
 public:
  explicit LSTMLayer(const LayerParameter& param) : RecurrentLayer<Dtype>(param, 2) {}
  const char* type() const override { return "LSTM"; }
  void Lower(core::Lowering& layer) const override;
};

/// One step of an LSTM: the old c, the inputs of the gates and the continuation flags -> c, h.
template <typename Dtype>
class LSTMUnitLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "LSTMUnit"; }
  int ExactNumBottomBlobs() const override { return 3; }
  int ExactNumTopBlobs() const override { return 2; }
  bool AllowForceBackward(const int bottom) const override { return bottom != 2; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
