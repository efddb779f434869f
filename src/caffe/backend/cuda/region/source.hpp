// Translates a region into CUDA C++.
#pragma once

#include "caffe/backend/cuda/jit/compiler.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/ops/product/fused_product.hpp"

namespace caffe::core::cuda {

/// The struct `Generated`, and what a launch must put into its RegionArguments.
struct RegionCode {
  std::string text;
  std::vector<float> constants;
  /// The outputs whose sums it takes, in the order of its partial results.
  std::vector<int> sums;
  /// The inputs of an epilogue that its Finisher holds as the addend, and then as the partner.
  std::vector<int> tensors;
  /// How many blocks of a kernel of its own fit on a multiprocessor.
  int resident_blocks = 0;
};

/// A pass for ColumnKernel (columns.cuh), with `width` channels to a thread.
RegionCode GeneratePass(const Region& op, const Signature& signature, int width);
KernelSource PassSource(const RegionCode& code, int width, bool backwards);

/// Only the members that make a RegionFinisher run the region. `signature` is that of the whole op.
/// A column beyond the last channel is one of the next pixel.
RegionCode GenerateEpilogue(const FusedProduct& op, const Signature& signature, int width);

}  // namespace caffe::core::cuda
