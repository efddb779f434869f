#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// video-caffe's name for a Convolution.
template <typename Dtype>
class NdConvolutionLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "NdConvolution"; }
  int MinBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  bool EqualNumBottomTopBlobs() const override { return true; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
