#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// With one bottom, repeats each pixel. With a MAX Pooling's mask as the second, puts each value at
/// the place that the mask names, and zeros elsewhere.
template <typename Dtype>
class UpsampleLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Upsample"; }
  int MinBottomBlobs() const override { return 1; }
  int MaxBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AllowForceBackward(const int bottom) const override { return bottom == 0; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
