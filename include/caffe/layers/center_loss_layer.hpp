#pragma once

#include "caffe/layers/loss_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// Half the squared distance from each item of bottom 0 to the centre of its class in bottom 1,
/// averaged over the items. Its blob holds the centres. Their diff is not the loss's gradient, but
/// the step of Wen et al.: the sum of a centre's offsets from its items, over their number plus 1.
template <typename Dtype>
class CenterLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  using OpLayer<LossLayer<Dtype>>::OpLayer;
  const char* type() const override { return "CenterLoss"; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
