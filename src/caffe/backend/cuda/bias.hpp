#pragma once

#include "caffe/backend/kernel.hpp"

namespace caffe::core::cuda {

/// Follows `product`, a convolution or inner product that ignores input 2, with a pass that adds
/// that input, if present, to each channel of `y` and rectifies if `relu`.
Kernel WithBiasPass(const Kernel& product, const TensorDesc& y, bool relu);

}  // namespace caffe::core::cuda
