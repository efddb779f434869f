// How this back end's own kernels choose formats: they work in the layout that they are given.
#pragma once

#include <initializer_list>
#include <vector>

#include "caffe/backend/kernel.hpp"

namespace caffe::core::cpu {

/// The block of the first of these operands that is neither plain nor opaque, or else 1.
int LeadingBlock(const std::vector<TensorDesc>& operands);

/// Gives these operands, where they exist, that block; real ones become fp32.
void SetBlock(std::vector<TensorDesc>& operands, std::initializer_list<int> which, int block);
/// Gives all operands that block; real ones become fp32.
void SetBlock(Signature& signature, int block);

/// Restores the zeros of a last block that is not full.
void ZeroPadding(const TensorDesc& desc, float* data);

}  // namespace caffe::core::cpu
