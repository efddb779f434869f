#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// Correlates each bottom with the same filters, over all the axes that follow `axis`.
/// Its blobs are the weights, num_output x channels/group x kernel..., and the bias.
template <typename Dtype>
class ConvolutionLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Convolution"; }
  int MinBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  bool EqualNumBottomTopBlobs() const override { return true; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
