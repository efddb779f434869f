#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {
inline namespace forks {

/// A Convolution with one filter for each channel, whatever group and num_output say.
template <typename Dtype>
class ConvolutionDepthwiseLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "ConvolutionDepthwise"; }
  int MinBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  bool EqualNumBottomTopBlobs() const override { return true; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace forks
}  // namespace caffe
