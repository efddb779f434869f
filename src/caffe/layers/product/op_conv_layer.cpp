#include "caffe/layers/op_conv_layer.hpp"

#include "caffe/net/lowering.hpp"

namespace caffe::core {

template <typename Dtype>
void ConvolutionMembers<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  if (!IsBuiltin(typeid(*this))) BaseConvolutionLayer<Dtype>::LayerSetUp(bottom, top);
}

template <typename Dtype>
void ConvolutionMembers<Dtype>::compute_output_shape() {
  this->output_shape_.resize(this->num_spatial_axes_);
  for (int axis = 0; axis < this->num_spatial_axes_; ++axis) {
    const auto of = [&](const Blob<int>& sizes) { return int64_t{sizes.host_data()[axis]}; };
    const int64_t input = this->input_shape(axis + 1), stride = of(this->stride_);
    // By how much one window exceeds the padding on both sides.
    const int64_t excess =
        (of(this->kernel_shape_) - 1) * of(this->dilation_) + 1 - 2 * of(this->pad_);
    const int64_t output = this->reverse_dimensions() ? (input - 1) * stride + excess
                                                      : (input - excess + stride) / stride;
    this->output_shape_[axis] = Shape{std::max<int64_t>(output, 0)}.ToInts().front();
  }
}

INSTANTIATE_CLASS(ConvolutionMembers);

}  // namespace caffe::core
