#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Hands one bottom to several readers, and adds up their gradients. A net inserts it by itself.
template <typename Dtype>
class SplitLayer : public OpLayer<Layer<Dtype>> {
 public:
  CAFFE_OP_LAYER_MEMBERS(Split, Layer, .bottoms = 1, .tops = core::AtLeast(1));

  /// Gives each top a copy of the data instead of the bottom's memory. Call it before SetUp.
  void set_copies(bool copies) { copies_ = copies; }

 private:
  bool copies_ = false;
};

}  // namespace caffe
