#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// Bilinear resizing that keeps the corner pixels in place. A second bottom lends its height and
/// width.
template <typename Dtype>
class InterpLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Interp"; }
  int MinBottomBlobs() const override { return 1; }
  int MaxBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AllowForceBackward(const int bottom) const override { return bottom == 0; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
