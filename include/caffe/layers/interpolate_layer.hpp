#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
// Forks have layers of this name, whose classes must not collide with this one.
inline namespace forks {

/// Resamples the axes after the channels, as ONNX's Resize does. A second bottom lends its sizes.
template <typename Dtype>
class InterpolateLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Interpolate"; }
  int MinBottomBlobs() const override { return 1; }
  int MaxBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AllowForceBackward(const int bottom) const override { return bottom == 0; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
