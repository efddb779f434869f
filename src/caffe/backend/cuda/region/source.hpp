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
  /// How many neighbouring channels a thread takes.
  int width = 0;
  /// How many blocks of a kernel of its own fit on a multiprocessor.
  int resident_blocks = 0;
  /// What a prologue keeps for each pair of channels.
  int state_bytes = 0;
};

/// Whether the region's tensors can be taken as one run of elements, whatever their channels.
bool IsOneRun(const Region& op, const Signature& signature);
/// A pass for ColumnKernel (columns.cuh).
RegionCode GeneratePass(const Region& op, const Signature& signature);
KernelSource PassSource(const RegionCode& code);

/// Only the members that make a RegionFinisher run the region. `signature` is that of the whole op.
/// A column beyond the last channel is one of the next pixel.
RegionCode GenerateEpilogue(const FusedProduct& op, const Signature& signature, int width);

/// The struct `Prologue`, whose `Apply` runs the region on `width` neighbouring channels of a
/// pixel.
RegionCode GeneratePrologue(const Region& op, const Signature& signature, int width = 2);

}  // namespace caffe::core::cuda
