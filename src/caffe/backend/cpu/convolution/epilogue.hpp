#pragma once

#include "caffe/backend/cpu/convolution/conv_problem.hpp"
#include "caffe/ops/product/fused_product.hpp"

namespace caffe::core::cpu {

/// The kernel of `op`, from that of its bare product, whose result is in blocks of one vector.
/// Inputs beyond those of `signature` go to the product, after the places of a Convolution's.
Kernel WithEpilogue(const PiecewiseKernel& product, FusedProduct op, const Signature& signature);

}  // namespace caffe::core::cpu
