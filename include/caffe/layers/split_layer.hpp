#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Hands one bottom to several readers, and adds up their gradients. A net inserts it by itself.
template <typename Dtype>
class SplitLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Split"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;

  /// Gives each top a copy of the data instead of the bottom's memory. Call it before SetUp.
  void set_copies(bool copies) { copies_ = copies; }

 private:
  bool copies_ = false;
};

}  // namespace caffe
