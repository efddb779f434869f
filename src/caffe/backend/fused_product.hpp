#pragma once

#include "caffe/backend/kernel.hpp"
#include "caffe/ops/product/fused_product.hpp"

namespace caffe::core {

/// The operands of the op's region, were it a node of its own.
Signature RegionSignature(const FusedProduct& op, const Signature& signature);

/// Runs the product into output 0, and then the region in place. The target's kernels for both must
/// take the formats of `signature`.
Kernel ProductThenRegion(const FusedProduct& op, const Target& target, const Signature& signature);

}  // namespace caffe::core
