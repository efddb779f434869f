#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// y = (x - mean) / sqrt(variance + eps) for each channel, by the batch's statistics in training
/// and the stored ones otherwise. Its blobs are decayed sums of the means, of the unbiased
/// variances and of 1; the third divides the other two. No solver changes them.
template <typename Dtype>
class BatchNormLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "BatchNorm"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
