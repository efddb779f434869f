#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Blobs that the user fills. It has one `shape` for all tops, one for each, or none.
template <typename Dtype>
class InputLayer : public OpLayer<Layer<Dtype>> {
 public:
  CAFFE_OP_LAYER_MEMBERS(Input, Layer, .bottoms = 0, .tops = core::AtLeast(1));
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
