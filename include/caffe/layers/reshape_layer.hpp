#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Replaces `num_axes` axes from `axis` on by `shape`, in which 0 keeps a size and -1 takes what is
/// left. The top shares the bottom's data.
template <typename Dtype>
class ReshapeLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Reshape"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe
