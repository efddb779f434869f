// What to tell a user whose net does not fit on the GPU.
#pragma once

#include <cstdint>
#include <string>

namespace caffe::core {

struct ExecutionContext;

/// In bytes.
struct MemoryDemand {
  int64_t batch;
  /// What grows with the batch, and what does not.
  double batched, fixed;
  /// What is free, or already the net's.
  double available;
};

/// Estimates it for a net whose sections hold arenas of `arena_bytes` in all.
MemoryDemand DemandOf(const ExecutionContext& context, size_t arena_bytes, bool backward);

/// Says what the net needs, and which batch size would fit.
std::string MemoryAdvice(const MemoryDemand& demand);

}  // namespace caffe::core
