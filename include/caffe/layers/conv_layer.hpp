#pragma once

#include "caffe/layers/op_conv_layer.hpp"

namespace caffe {

/// Correlates each bottom with the same filters, over all the axes that follow `axis`.
/// Its blobs are the weights, num_output x channels/group x kernel..., and the bias.
template <typename Dtype>
class ConvolutionLayer : public core::OpConvolutionLayer<Dtype> {
 public:
  using core::OpConvolutionLayer<Dtype>::OpConvolutionLayer;
  const char* type() const override { return "Convolution"; }
  void Lower(core::Lowering& layer) const override;

 protected:
  bool reverse_dimensions() override { return false; }
};

}  // namespace caffe
