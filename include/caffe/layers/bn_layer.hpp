#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// Batch normalisation with a scale and a shift, which are its first two blobs. PSPNet's and TSN's
/// form has the moving averages of the mean and the variance as two more. SegNet's has none, and
/// gives the batch's mean and variance to a second and a third top.
template <typename Dtype>
class BNLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "BN"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 3; }
  void Lower(core::Lowering& layer) const override;
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace forks
}  // namespace caffe
