#pragma once

#include "caffe/backend/cuda/jit/compiler.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core::cuda::int8 {

/// The first kernel of each family that any GPU could run the op with. That is an Int8Convolution,
/// with or without a prologue.
std::vector<KernelSource> SourcesOf(const Op& op, const Signature& signature);
/// The first of Hopper's, in a build that has those.
std::optional<KernelSource> HopperSourceOf(const Op& op, const Signature& signature);

}  // namespace caffe::core::cuda::int8
