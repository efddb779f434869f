#pragma once

#include "caffe/layers/op_conv_layer.hpp"

namespace caffe {

/// The transpose of a Convolution with the same settings, plus a bias: each input pixel adds a
/// scaled filter to the output. Its weights are channels x num_output/group x kernel....
template <typename Dtype>
class DeconvolutionLayer : public core::OpConvolutionLayer<Dtype> {
 public:
  using core::OpConvolutionLayer<Dtype>::OpConvolutionLayer;
  const char* type() const override { return "Deconvolution"; }
  void Lower(core::Lowering& layer) const override;

 protected:
  bool reverse_dimensions() override { return true; }
};

}  // namespace caffe
