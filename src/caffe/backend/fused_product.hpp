#pragma once

#include "caffe/backend/kernel.hpp"
#include "caffe/ops/product/batch_fold.hpp"
#include "caffe/ops/product/fused_product.hpp"

namespace caffe::core {

/// The operands of the op's region, were it a node of its own.
Signature RegionSignature(const FusedProduct& op, const Signature& signature);
Signature RegionSignature(const FusedPrologue& op, const Signature& signature);
/// Those of its product.
Signature ProductSignature(const FusedPrologue& op, const Signature& signature);

/// The target's kernel for an op, which must take the formats of `signature`.
Kernel MakePart(const Op& op, const Target& target, const Signature& signature);
using PartMaker = std::function<Kernel(const Op&, const Target&, const Signature&)>;

/// Runs the product into output 0, and then the region in place.
Kernel ProductThenRegion(const FusedProduct& op, const Target& target, const Signature& signature,
                         const PartMaker& make = MakePart);
/// Runs the region into the workspace, and then the product.
Kernel RegionThenProduct(const FusedPrologue& op, const Target& target, const Signature& signature,
                         const PartMaker& make = MakePart);
/// Runs the convolution into the workspace, and then the data gradient.
Kernel OneProductThenTheOther(const JoinedProducts& op, const Target& target,
                              const Signature& signature, const PartMaker& make = MakePart);
/// Spreads the addend out in the workspace, and then runs the data gradient.
Kernel AddendThenProduct(const StridedAddend& op, const Target& target, const Signature& signature,
                         const PartMaker& make = MakePart);
Kernel NormalizeThenGram(const NormalizeAndGram& op, const Target& target,
                         const Signature& signature, const PartMaker& make = MakePart);

}  // namespace caffe::core
