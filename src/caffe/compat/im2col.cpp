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

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
/// Defines `name` for two spatial axes and `nd_name` for any number, as calls of `kernel`. The
/// GPU's `nd_name` has a further parameter, which is not needed here.
#define CAFFE_DEFINE_IM2COL(name, nd_name, kernel, device, ...)                                   \
  template <typename Dtype>                                                                       \
  void name(const Dtype* from, int channels, int height, int width, int kernel_h, int kernel_w,   \
            int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h, int dilation_w,     \
            Dtype* to) {                                                                          \
    core::reference::kernel(                                                                      \
        PlanarIm2col(channels, {height, kernel_h, stride_h, pad_h, dilation_h},                   \
                     {width, kernel_w, stride_w, pad_w, dilation_w}),                             \
        from, to, device);                                                                        \
  }                                                                                               \
  template <typename Dtype>                                                                       \
  void nd_name(const Dtype* from, int spatial_axes,                                               \
               __VA_OPT__(__VA_ARGS__, ) const int* image_shape, const int* columns_shape,        \
               const int* sizes, const int* pad, const int* stride, const int* dilation,          \
               Dtype* to) {                                                                       \
    core::reference::kernel(                                                                      \
        NdIm2col(device, spatial_axes, image_shape, columns_shape, sizes, pad, stride, dilation), \
        from, to, device);                                                                        \
  }                                                                                               \
  CAFFE_INSTANTIATE_REALS(name);                                                                  \
  CAFFE_INSTANTIATE_REALS(nd_name)
// NOLINTEND(bugprone-macro-parentheses)

CAFFE_DEFINE_IM2COL(im2col_cpu, im2col_nd_cpu, Im2colArray, core::Device::kCpu);
CAFFE_DEFINE_IM2COL(col2im_cpu, col2im_nd_cpu, Col2imArray, core::Device::kCpu);
#ifndef CPU_ONLY
CAFFE_DEFINE_IM2COL(im2col_gpu, im2col_nd_gpu, Im2colArray, core::Device::kGpu, int /*threads*/);
CAFFE_DEFINE_IM2COL(col2im_gpu, col2im_nd_gpu, Col2imArray, core::Device::kGpu, int /*threads*/);
#endif

}  // namespace caffe
