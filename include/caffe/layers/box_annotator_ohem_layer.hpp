#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// Takes regions, their losses, their labels and the weights of their box losses. Passes on the
/// last two for the roi_per_img regions of each image with the highest losses, and ignore_label and
/// zeros for the rest.
template <typename Dtype>
class BoxAnnotatorOHEMLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "BoxAnnotatorOHEM"; }
  int ExactNumBottomBlobs() const override { return 4; }
  int ExactNumTopBlobs() const override { return 2; }
  bool AllowForceBackward(const int bottom) const override { return false; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
