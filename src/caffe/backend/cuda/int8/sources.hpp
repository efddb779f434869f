#pragma once

#include "caffe/backend/cuda/jit/compiler.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core::cuda::int8 {

/// The first kernel that any GPU could run the op with.
KernelSource SourceOf(const Int8Convolution& op, const Signature& signature);
/// The first of Hopper's, in a build that has those.
std::optional<KernelSource> HopperSourceOf(const Int8Convolution& op, const Signature& signature);

}  // namespace caffe::core::cuda::int8
