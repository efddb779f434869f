#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// Like ROIPooling, but it takes means, and each cell of the grid reads channels of its own.
template <typename Dtype>
class PSROIPoolingLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "PSROIPooling"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AllowForceBackward(const int bottom) const override { return bottom == 0; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
