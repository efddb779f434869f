#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// A Convolution whose group and num_output default to the bottom's channels.
template <typename Dtype>
class DepthwiseConvolutionLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "DepthwiseConvolution"; }
  int MinBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  bool EqualNumBottomTopBlobs() const override { return true; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
