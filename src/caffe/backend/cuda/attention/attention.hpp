#pragma once

#include "caffe/backend/cuda/jit/compiler.hpp"
#include "caffe/backend/kernel.hpp"

namespace caffe::core::cuda {

/// The kernels of an Attention or its gradient, with the formats that this back end has chosen.
std::vector<KernelSource> AttentionSources(const Op& op, const Target& target,
                                           const Signature& signature);

}  // namespace caffe::core::cuda
