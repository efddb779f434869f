// For layers that call cuDNN themselves, which must link to it. The caller destroys each descriptor
// that a `create` function makes. All throw DeviceError if cuDNN refuses.
#pragma once

#include "caffe/common.hpp"

#ifdef USE_CUDNN

#include <cudnn.h>

#include <type_traits>

#include "caffe/proto/caffe.pb.h"

/// Whether cuDNN has at least this version.
#define CUDNN_VERSION_MIN(major, minor, patch) \
  (CUDNN_VERSION >= (major)*10000 + (minor)*100 + (patch))

/// Throws DeviceError if the call fails.
#define CUDNN_CHECK(call) CAFFE_GPU_CHECK(call, cudnnGetErrorString)

namespace caffe::cudnn {

/// cuDNN's name for float or double, and the factors that its calls take by address.
template <typename Dtype>
struct dataType {
  static_assert(std::is_same_v<Dtype, float> || std::is_same_v<Dtype, double>);
  static constexpr cudnnDataType_t type =
      std::is_same_v<Dtype, double> ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  static constexpr Dtype zeroval = 0, oneval = 1;
  static constexpr const void* zero = &zeroval;
  static constexpr const void* one = &oneval;
};

template <typename Dtype>
void createTensor4dDesc(cudnnTensorDescriptor_t* tensor) {
  CUDNN_CHECK(cudnnCreateTensorDescriptor(tensor));
}

/// Steps count elements.
template <typename Dtype>
void setTensor4dDesc(cudnnTensorDescriptor_t* tensor, int images, int channels, int rows,
                     int columns, int image_step, int channel_step, int row_step, int column_step) {
  CUDNN_CHECK(cudnnSetTensor4dDescriptorEx(*tensor, dataType<Dtype>::type, images, channels, rows,
                                           columns, image_step, channel_step, row_step,
                                           column_step));
}

/// In a Blob's order.
template <typename Dtype>
void setTensor4dDesc(cudnnTensorDescriptor_t* tensor, int images, int channels, int rows,
                     int columns) {
  CUDNN_CHECK(cudnnSetTensor4dDescriptor(*tensor, CUDNN_TENSOR_NCHW, dataType<Dtype>::type, images,
                                         channels, rows, columns));
}

template <typename Dtype>
void createFilterDesc(cudnnFilterDescriptor_t* filter, int outputs, int inputs, int rows,
                      int columns) {
  CUDNN_CHECK(cudnnCreateFilterDescriptor(filter));
  CUDNN_CHECK(cudnnSetFilter4dDescriptor(*filter, dataType<Dtype>::type, CUDNN_TENSOR_NCHW, outputs,
                                         inputs, rows, columns));
}

template <typename Dtype>
void createConvolutionDesc(cudnnConvolutionDescriptor_t* convolution) {
  CUDNN_CHECK(cudnnCreateConvolutionDescriptor(convolution));
}

/// A cross-correlation without dilation. cuDNN does not need the bottom or the filter for it.
template <typename Dtype>
void setConvolutionDesc(cudnnConvolutionDescriptor_t* convolution,
                        cudnnTensorDescriptor_t /*bottom*/, cudnnFilterDescriptor_t /*filter*/,
                        int row_pad, int column_pad, int row_stride, int column_stride) {
  CUDNN_CHECK(cudnnSetConvolution2dDescriptor(*convolution, row_pad, column_pad, row_stride,
                                              column_stride, 1, 1, CUDNN_CROSS_CORRELATION,
                                              dataType<Dtype>::type));
}

/// Sets `*mode` to cuDNN's name for `method`. Throws Error for STOCHASTIC, which it lacks.
template <typename Dtype>
void createPoolingDesc(cudnnPoolingDescriptor_t* pooling, PoolingParameter::PoolMethod method,
                       cudnnPoolingMode_t* mode, int rows, int columns, int row_pad, int column_pad,
                       int row_stride, int column_stride) {
  if (method == PoolingParameter::STOCHASTIC) throw Error("cuDNN has no STOCHASTIC pooling");
  *mode = method == PoolingParameter::MAX ? CUDNN_POOLING_MAX
                                          : CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
  CUDNN_CHECK(cudnnCreatePoolingDescriptor(pooling));
  CUDNN_CHECK(cudnnSetPooling2dDescriptor(*pooling, *mode, CUDNN_PROPAGATE_NAN, rows, columns,
                                          row_pad, column_pad, row_stride, column_stride));
}

template <typename Dtype>
void createActivationDescriptor(cudnnActivationDescriptor_t* activation,
                                cudnnActivationMode_t function) {
  CUDNN_CHECK(cudnnCreateActivationDescriptor(activation));
  CUDNN_CHECK(cudnnSetActivationDescriptor(*activation, function, CUDNN_PROPAGATE_NAN, 0.0));
}

}  // namespace caffe::cudnn

#endif  // USE_CUDNN
