#include "caffe/util/im2col.hpp"

#include <array>

#include "caffe/backend/reference/product/im2col.hpp"
#include "caffe/compat/math_support.hpp"
#include "caffe/device/memory.hpp"

namespace caffe {

/// Each axis is its size, kernel, stride, pad and dilation.
static core::Im2col PlanarIm2col(int channels, std::array<int, 5> rows,
                                 std::array<int, 5> columns) {
  core::Im2col op{.planes = channels};
  for (const auto& [size, kernel, stride, pad, dilation] : {rows, columns}) {
    op.AddAxis(size, kernel, stride, pad, dilation);
  }
  return op;
}

static core::Im2col NdIm2col(core::Device device, int rank, const int* image_shape,
                             const int* columns_shape, const int* kernel, const int* pad,
                             const int* stride, const int* dilation) {
  const auto read = [device](const int* array, int index) {
    if (device == core::Device::kCpu) return array[index];
    int value = 0;
    core::Download(&value, array + index, sizeof(value));
    return value;
  };
  core::Im2col op{.planes = read(image_shape, 0)};
  for (int axis = 0; axis < rank; ++axis) {
    op.AddAxis(read(image_shape, axis + 1), read(kernel, axis), read(stride, axis), read(pad, axis),
               read(dilation, axis));
    if (const int given = read(columns_shape, axis + 1); given != op.axes[axis].windows) {
      throw Error("the columns have ", given, " windows along spatial axis ", axis,
                  ", but the kernel fits ", op.axes[axis].windows, " times");
    }
  }
  return op;
}

template <typename Dtype>
void im2col_cpu(const Dtype* image, int channels, int height, int width, int kernel_h, int kernel_w,
                int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h, int dilation_w,
                Dtype* columns) {
  const core::Im2col op = PlanarIm2col(channels, {height, kernel_h, stride_h, pad_h, dilation_h},
                                       {width, kernel_w, stride_w, pad_w, dilation_w});
  core::reference::Im2colArray(op, image, columns, core::Device::kCpu);
}

template <typename Dtype>
void col2im_cpu(const Dtype* columns, int channels, int height, int width, int kernel_h,
                int kernel_w, int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h,
                int dilation_w, Dtype* image) {
  const core::Im2col op = PlanarIm2col(channels, {height, kernel_h, stride_h, pad_h, dilation_h},
                                       {width, kernel_w, stride_w, pad_w, dilation_w});
  core::reference::Col2imArray(op, columns, image, core::Device::kCpu);
}

template <typename Dtype>
void im2col_nd_cpu(const Dtype* image, int spatial_axes, const int* image_shape,
                   const int* columns_shape, const int* kernel, const int* pad, const int* stride,
                   const int* dilation, Dtype* columns) {
  const core::Im2col op = NdIm2col(core::Device::kCpu, spatial_axes, image_shape, columns_shape,
                                   kernel, pad, stride, dilation);
  core::reference::Im2colArray(op, image, columns, core::Device::kCpu);
}

template <typename Dtype>
void col2im_nd_cpu(const Dtype* columns, int spatial_axes, const int* image_shape,
                   const int* columns_shape, const int* kernel, const int* pad, const int* stride,
                   const int* dilation, Dtype* image) {
  const core::Im2col op = NdIm2col(core::Device::kCpu, spatial_axes, image_shape, columns_shape,
                                   kernel, pad, stride, dilation);
  core::reference::Col2imArray(op, columns, image, core::Device::kCpu);
}

CAFFE_INSTANTIATE_REALS(im2col_cpu);
CAFFE_INSTANTIATE_REALS(col2im_cpu);
CAFFE_INSTANTIATE_REALS(im2col_nd_cpu);
CAFFE_INSTANTIATE_REALS(col2im_nd_cpu);

#ifndef CPU_ONLY

template <typename Dtype>
void im2col_gpu(const Dtype* image, int channels, int height, int width, int kernel_h, int kernel_w,
                int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h, int dilation_w,
                Dtype* columns) {
  const core::Im2col op = PlanarIm2col(channels, {height, kernel_h, stride_h, pad_h, dilation_h},
                                       {width, kernel_w, stride_w, pad_w, dilation_w});
  core::reference::Im2colArray(op, image, columns, core::Device::kGpu);
}

template <typename Dtype>
void col2im_gpu(const Dtype* columns, int channels, int height, int width, int kernel_h,
                int kernel_w, int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h,
                int dilation_w, Dtype* image) {
  const core::Im2col op = PlanarIm2col(channels, {height, kernel_h, stride_h, pad_h, dilation_h},
                                       {width, kernel_w, stride_w, pad_w, dilation_w});
  core::reference::Col2imArray(op, columns, image, core::Device::kGpu);
}

template <typename Dtype>
void im2col_nd_gpu(const Dtype* image, int spatial_axes, int /*threads*/, const int* image_shape,
                   const int* columns_shape, const int* kernel, const int* pad, const int* stride,
                   const int* dilation, Dtype* columns) {
  const core::Im2col op = NdIm2col(core::Device::kGpu, spatial_axes, image_shape, columns_shape,
                                   kernel, pad, stride, dilation);
  core::reference::Im2colArray(op, image, columns, core::Device::kGpu);
}

template <typename Dtype>
void col2im_nd_gpu(const Dtype* columns, int spatial_axes, int /*threads*/, const int* image_shape,
                   const int* columns_shape, const int* kernel, const int* pad, const int* stride,
                   const int* dilation, Dtype* image) {
  const core::Im2col op = NdIm2col(core::Device::kGpu, spatial_axes, image_shape, columns_shape,
                                   kernel, pad, stride, dilation);
  core::reference::Col2imArray(op, columns, image, core::Device::kGpu);
}

CAFFE_INSTANTIATE_REALS(im2col_gpu);
CAFFE_INSTANTIATE_REALS(col2im_gpu);
CAFFE_INSTANTIATE_REALS(im2col_nd_gpu);
CAFFE_INSTANTIATE_REALS(col2im_nd_gpu);

#endif  // CPU_ONLY

}  // namespace caffe
