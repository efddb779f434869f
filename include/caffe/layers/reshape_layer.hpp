#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// Replaces `num_axes` axes from `axis` on by `shape`, in which 0 keeps a size and -1 takes what is
/// left. The top shares the bottom's data.
template <typename Dtype>
class ReshapeLayer : public OpLayer<Layer<Dtype>> {
 public:
  CAFFE_OP_LAYER_MEMBERS(Reshape, Layer, .bottoms = 1, .tops = 1);
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
