#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// Divides the height and width by `stride` and multiplies the channels by its square, in Darknet's
/// order of elements; or with `reverse`, the other way.
template <typename Dtype>
class ReorgLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Reorg"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
