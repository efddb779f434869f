// What follows a convolution's product: the operands and results that its op has beyond it.
#pragma once

#include "caffe/backend/kernel.hpp"

namespace caffe::core::cuda {

enum class Direction { kForward, kDataGrad, kWeightGrad };

struct Epilogue {
  enum class Gate { kNone, kMask, kValues };

  bool bias = false, addend = false, relu = false;
  /// Whether the forward direction writes a mask.
  bool mask = false;
  Gate gate = Gate::kNone;
  bool gate_only_sums = false;
  /// How many sums of each channel go to output 1. A weight gradient may have one, that of dy.
  int sums = 0;
  /// Layout::pitch of the data gradient's partner, or of the values that are its gate.
  int partner_pitch = 0;

  /// Head is the part of the epilogue that cuDNN and cuBLASLt can fuse, and Tail is the rest.
  Epilogue Head() const { return {bias, addend, relu}; }
  Epilogue Tail() const {
    return {false, false, false, mask, gate, gate_only_sums, sums, partner_pitch};
  }
  bool empty() const { return *this == Epilogue{}; }
  bool operator==(const Epilogue&) const = default;
};

/// Runs `product`, then the epilogue as a pass of its own over `result` (for a weight gradient,
/// over dy).
Kernel WithEpiloguePass(const Kernel& product, Direction direction, const Epilogue& epilogue,
                        const TensorDesc& result);

/// Writes the sums, if any, from `count` partial pairs of them at the start of the workspace.
void FinishSums(const Epilogue& epilogue, int count, int channels, const Launch& launch);

}  // namespace caffe::core::cuda
