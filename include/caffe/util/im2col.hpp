// im2col turns one image (channels x space...) into a matrix with a row for each channel and kernel
// tap, and a column for each window, so that a convolution is a matrix product. Padding reads as 0.
// col2im overwrites each pixel with the sum of its copies. `Dtype` is float or double.
// All throw Error if the kernel does not fit the padded image.
#pragma once

#include "caffe/config.hpp"

namespace caffe {

template <typename Dtype>
void im2col_cpu(const Dtype* image, int channels, int height, int width, int kernel_h, int kernel_w,
                int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h, int dilation_w,
                Dtype* columns);
template <typename Dtype>
void col2im_cpu(const Dtype* columns, int channels, int height, int width, int kernel_h,
                int kernel_w, int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h,
                int dilation_w, Dtype* image);

/// For up to ten spatial axes. The two shapes start with the channels or rows, and go on with the
/// pixels or windows along each spatial axis; the other arrays hold a number for each spatial axis.
template <typename Dtype>
void im2col_nd_cpu(const Dtype* image, int spatial_axes, const int* image_shape,
                   const int* columns_shape, const int* kernel, const int* pad, const int* stride,
                   const int* dilation, Dtype* columns);
template <typename Dtype>
void col2im_nd_cpu(const Dtype* columns, int spatial_axes, const int* image_shape,
                   const int* columns_shape, const int* kernel, const int* pad, const int* stride,
                   const int* dilation, Dtype* image);

#ifndef CPU_ONLY

template <typename Dtype>
void im2col_gpu(const Dtype* image, int channels, int height, int width, int kernel_h, int kernel_w,
                int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h, int dilation_w,
                Dtype* columns);
template <typename Dtype>
void col2im_gpu(const Dtype* columns, int channels, int height, int width, int kernel_h,
                int kernel_w, int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h,
                int dilation_w, Dtype* image);

/// The arrays of ints are in GPU memory too, and reading them waits for the GPU. `threads` is
/// unused.
template <typename Dtype>
void im2col_nd_gpu(const Dtype* image, int spatial_axes, int threads, const int* image_shape,
                   const int* columns_shape, const int* kernel, const int* pad, const int* stride,
                   const int* dilation, Dtype* columns);
template <typename Dtype>
void col2im_nd_gpu(const Dtype* columns, int spatial_axes, int threads, const int* image_shape,
                   const int* columns_shape, const int* kernel, const int* pad, const int* stride,
                   const int* dilation, Dtype* image);

#endif  // CPU_ONLY

}  // namespace caffe
