#pragma once

#include "caffe/layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Replaces each index by its row of a learned table, plus a bias.
template <typename Dtype>
class EmbedLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Embed"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AllowForceBackward(const int bottom) const override { return false; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
