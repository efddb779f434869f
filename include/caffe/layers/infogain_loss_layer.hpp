#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// A softmax loss in which the row of a matrix that the label names weighs each class's
/// log-probability. The matrix is a third bottom, or else the BlobProto file `source`.
template <typename Dtype>
class InfogainLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "InfogainLoss"; }
  int ExactNumBottomBlobs() const override { return -1; }
  int MinBottomBlobs() const override { return 2; }
  int MaxBottomBlobs() const override { return 3; }
  int ExactNumTopBlobs() const override { return -1; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }
  bool AllowForceBackward(const int bottom) const override { return bottom == 0; }
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Lower(core::Lowering& layer) const override;

 private:
  std::shared_ptr<const vector<double>> stored_gains_;
};

}  // namespace caffe
