#pragma once

#include "caffe/layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Spatial pyramid pooling: pools each channel over grids of 1x1, 2x2, 4x4 and more cells.
template <typename Dtype>
class SPPLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "SPP"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
