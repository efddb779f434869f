#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// Batch normalisation with a scale and a shift, which are its first two blobs. PSPNet's and TSN's
/// form has the moving averages of the mean and the variance as two more. SegNet's has none, and
/// gives the batch's mean and variance to a second and a third top.
template <typename Dtype>
class BNLayer : public OpLayer<Layer<Dtype>> {
 public:
  CAFFE_OP_LAYER_MEMBERS(BN, Layer, .bottoms = 1, .tops = {1, 3});
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe::inline forks
