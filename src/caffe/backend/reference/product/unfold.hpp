// Unfold's kernels on bare arrays, for util/im2col.
#pragma once

#include "caffe/device/device.hpp"
#include "caffe/ops/product/unfold.hpp"

namespace caffe::core::reference {

template <typename T>
void UnfoldArray(const Unfold& op, const T* images, T* columns, Device device,
                 Stream stream = kMainStream);
/// Overwrites each pixel with the sum of its copies in `columns`.
template <typename T>
void FoldArray(const Unfold& op, const T* columns, T* images, Device device,
               Stream stream = kMainStream);

}  // namespace caffe::core::reference
