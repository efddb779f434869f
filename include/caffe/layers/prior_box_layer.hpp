#pragma once

#include "caffe/layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// SSD's default boxes for each cell of bottom 0, as shares of the image that is bottom 1. The top
/// is 1 x 2 x (4 * boxes): their corners, and then their variances.
template <typename Dtype>
class PriorBoxLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "PriorBox"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
