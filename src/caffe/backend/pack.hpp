// The kernel that gathers many gradients into one flat bucket, and scatters them again.
#pragma once

#include "caffe/backend/update.hpp"

namespace caffe::core {

struct PackTensor {
  /// Null data stands for zeros. On the CPU it is plain, in the net's type or bf16.
  PackedTensor from;
  /// Plain.
  PackedTensor to;
  uint32_t count = 0;
  /// Whether both pointers are multiples of 16.
  bool aligned = false;

  bool operator==(const PackTensor&) const = default;
};

/// to = from * factor, computed in the net's type. It points to the device's memory.
struct PackJob {
  DType real = DType::kF32;
  double factor = 1;
  const PackTensor* tensors = nullptr;
  const UpdateChunk* chunks = nullptr;
  uint32_t chunk_count = 0;
};

void PackOnCpu(const PackJob& job);
/// Only in builds with CUDA.
void PackOnGpu(const PackJob& job, Stream stream);

}  // namespace caffe::core
