#pragma once

#include "caffe/layers/builtin_layer.hpp"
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
CAFFE_OP_LAYER(LSTMUnit, Layer, .bottoms = 3, .tops = 2, .differentiable = 2);

}  // namespace caffe
