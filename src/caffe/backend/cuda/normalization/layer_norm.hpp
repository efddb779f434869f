#pragma once

#include "caffe/backend/cuda/jit/compiler.hpp"

namespace caffe::core::cuda {

/// The kernel of a LayerNorm of `x`, or of its gradient.
KernelSource LayerNormSource(const TensorDesc& x, bool backward);

}  // namespace caffe::core::cuda
