// What Convolution and Deconvolution share. They run as ops, and a subclass of either also gets the
// members and helpers of BaseConvolutionLayer.
#pragma once

#include "caffe/layers/base_conv_layer.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe::core {

/// Sets up BaseConvolutionLayer unless the layer's class is a built-in one, which reads none of it.
template <typename Dtype>
class ConvolutionMembers : public BaseConvolutionLayer<Dtype> {
 public:
  using BaseConvolutionLayer<Dtype>::BaseConvolutionLayer;
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void compute_output_shape() override;
  void ReshapeMembers(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
    BaseConvolutionLayer<Dtype>::Reshape(bottom, top);
  }
};

template <typename Dtype>
class OpConvolutionLayer : public OpLayer<ConvolutionMembers<Dtype>> {
 public:
  using OpLayer<ConvolutionMembers<Dtype>>::OpLayer;

  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    const bool has_members = this->num_output_ > 0;
    if (has_members) return this->ReshapeMembers(bottom, top);
    OpLayer<ConvolutionMembers<Dtype>>::Reshape(bottom, top);
  }
};

CAFFE_EXTERN_CLASS(ConvolutionMembers);

}  // namespace caffe::core
