#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// A softmax loss in which the row of a matrix that the label names weighs each class's
/// log-probability. The matrix is a third bottom, or else the BlobProto file `source`.
template <typename Dtype>
class InfogainLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  CAFFE_OP_LAYER_MEMBERS(InfogainLoss, LossLayer, .bottoms = {2, 3}, .tops = {1, 2},
                         .differentiable = 1);
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 private:
  std::shared_ptr<const vector<double>> stored_gains_;
};

}  // namespace caffe
