#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// The sum of the absolute differences between the two bottoms, over the batch size.
template <typename Dtype>
class L1LossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "L1Loss"; }
  bool AllowForceBackward(const int bottom) const override { return true; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
