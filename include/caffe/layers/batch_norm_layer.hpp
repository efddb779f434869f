#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// y = (x - mean) / sqrt(variance + eps) for each channel, by the batch's statistics in training
/// and the stored ones otherwise. Its blobs are decayed sums of the means, of the unbiased
/// variances and of 1; the third divides the other two. No solver changes them.
template <typename Dtype>
class BatchNormLayer : public OpLayer<Layer<Dtype>> {
 public:
  CAFFE_OP_LAYER_MEMBERS(BatchNorm, Layer, .bottoms = 1, .tops = 1);
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
