#pragma once

#include "caffe/blob.hpp"
#include "caffe/layer.hpp"
#include "caffe/util/im2col.hpp"

namespace caffe {

/// The base of convolutions of your own. It reads `convolution_param`, makes the weights and the
/// bias, shapes the tops, and convolves one image at a time as im2col and a matrix product.
/// The built-in Convolution and Deconvolution derive from it, but run on faster kernels.
template <typename Dtype>
class BaseConvolutionLayer : public Layer<Dtype> {
 public:
  explicit BaseConvolutionLayer(const LayerParameter& param) : Layer<Dtype>(param) {}

  bool EqualNumBottomTopBlobs() const override { return true; }
  int MinTopBlobs() const override { return 1; }
  int MinBottomBlobs() const override { return 1; }

  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  /// True for a deconvolution, whose top is the helpers' `x` and whose bottom is their `y`.
  virtual bool reverse_dimensions() = 0;
  /// Sets `output_shape_` from input_shape() and the settings.
  virtual void compute_output_shape() = 0;
  /// The bottom's channels for 0, and its spatial axes from 1 on.
  int input_shape(int axis) const { return (*bottom_shape_)[channel_axis_ + axis]; }

  // Each helper works on one image of y = w * x + b. Those that take `x` or `dx` throw Error if
  // `output_shape_` is not what the settings give.

  /// y = w * x. With `skip_im2col`, `x` is the image of the last call of weight_cpu_gemm.
  void forward_cpu_gemm(const Dtype* x, const Dtype* w, Dtype* y, bool skip_im2col = false);
  /// Adds `b` to an image of the top.
  void forward_cpu_bias(Dtype* image, const Dtype* b);
  /// Overwrites `dx`.
  void backward_cpu_gemm(const Dtype* dy, const Dtype* w, Dtype* dx);
  /// These add to `dw` and `db`.
  void weight_cpu_gemm(const Dtype* x, const Dtype* dy, Dtype* dw);
  void backward_cpu_bias(Dtype* db, const Dtype* image_diff);

#ifndef CPU_ONLY
  void forward_gpu_gemm(const Dtype* x, const Dtype* w, Dtype* y, bool skip_im2col = false);
  void forward_gpu_bias(Dtype* image, const Dtype* b);
  void backward_gpu_gemm(const Dtype* dy, const Dtype* w, Dtype* dx);
  void weight_gpu_gemm(const Dtype* x, const Dtype* dy, Dtype* dw);
  void backward_gpu_bias(Dtype* db, const Dtype* image_diff);
#endif

  // Set by LayerSetUp.

  /// A number for each spatial axis.
  Blob<int> kernel_shape_, stride_, pad_, dilation_;
  int channel_axis_ = 0, num_spatial_axes_ = 0;
  /// Those of the bottom and the top, and the same as those of `x` and `y`.
  int channels_ = 0, num_output_ = 0, conv_in_channels_ = 0, conv_out_channels_ = 0;
  int group_ = 1;
  /// The weights of one filter, and of one group.
  int kernel_dim_ = 0, weight_offset_ = 0;
  bool bias_term_ = false;
  /// Whether `x` is its own matrix of columns.
  bool is_1x1_ = false;
  bool force_nd_im2col_ = false;

  // Set by Reshape.

  const vector<int>* bottom_shape_ = nullptr;
  /// The top's spatial axes.
  vector<int> output_shape_;
  /// The images of a bottom, and the elements of one image of a bottom and of a top.
  int num_ = 0, bottom_dim_ = 0, top_dim_ = 0;
  /// The pixels of a top, and of `y`.
  int out_spatial_dim_ = 0, conv_out_spatial_dim_ = 0;
  /// The channels and spatial axes of `x`.
  Blob<int> conv_input_shape_;
  /// The columns of one image, which take no memory until a helper uses them.
  Blob<Dtype> col_buffer_;
  vector<int> col_buffer_shape_;
  /// One group's share of the columns, and of `y`.
  int col_offset_ = 0, output_offset_ = 0;
  /// A 1 for each pixel of a top.
  Blob<Dtype> bias_multiplier_;

 private:
  template <Caffe::Brew kMode>
  class On;

  void MakeParam(int index, const vector<int>& shape, const FillerParameter& filler);
  void CheckBottoms(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) const;
};

CAFFE_EXTERN_CLASS(BaseConvolutionLayer);

}  // namespace caffe
