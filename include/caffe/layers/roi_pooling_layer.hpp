#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// The maxima of bottom 0 over a grid of cells in each region of bottom 1, whose rows are an image
/// index, x1, y1, x2 and y2.
template <typename Dtype>
class ROIPoolingLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "ROIPooling"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AllowForceBackward(const int bottom) const override { return bottom == 0; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
