#pragma once

#include "caffe/layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Joins `tiles` copies of its bottom along `axis`.
template <typename Dtype>
class TileLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Tile"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
