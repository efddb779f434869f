// The im2col and col2im kernels on bare arrays, for util/im2col.
#pragma once

#include "caffe/device/device.hpp"
#include "caffe/ops/product/im2col.hpp"

namespace caffe::core::reference {

template <typename T>
void Im2colArray(const Im2col& op, const T* images, T* columns, Device device,
                 Stream stream = kMainStream);
/// Overwrites each pixel with the sum of its copies in `columns`.
template <typename T>
void Col2imArray(const Im2col& op, const T* columns, T* images, Device device,
                 Stream stream = kMainStream);

}  // namespace caffe::core::reference
