#pragma once

#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// The transpose of a Convolution with the same settings, plus a bias: each input pixel adds a
/// scaled filter to the output. Its weights are channels x num_output/group x kernel....
template <typename Dtype>
class DeconvolutionLayer : public OpLayer<Layer<Dtype>> {
 public:
  using OpLayer<Layer<Dtype>>::OpLayer;
  const char* type() const override { return "Deconvolution"; }
  int MinBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  bool EqualNumBottomTopBlobs() const override { return true; }
  void Lower(core::Lowering& layer) const override;
};

}  // namespace caffe
