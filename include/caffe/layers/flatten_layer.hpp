#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Merges the axes from `axis` to `end_axis` into one. The top shares the bottom's data.
template <typename Dtype>
class FlattenLayer : public OpLayer<Layer<Dtype>> {
 public:
  CAFFE_OP_LAYER_MEMBERS(Flatten, Layer, .bottoms = 1, .tops = 1);
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
