// Sums over a whole tensor go through one partial result for each block. Adding those in a fixed
// order, without atomics, gives the same bits in every run.
#pragma once

#include <array>

#include "caffe/backend/kernel.hpp"

namespace caffe::core::cuda {

struct Partials {
  const float* values;
  int count;
  /// The floats in each, and how far apart they start; 0 stands for `size`.
  int size, pitch = 0;
  /// If not 0, each is a matrix of so many rows, and the total is its transpose.
  int transposed_rows = 0;
};

/// How many of the `wanted` partial results of `size` floats the workspace may hold; at least one.
inline int PartialsWithin(const Target& target, int64_t wanted, int64_t size) {
  const auto room = static_cast<int64_t>(target.policy.workspace_bytes() / sizeof(float));
  return static_cast<int>(std::max<int64_t>(std::min(wanted, room / size), 1));
}

void SumPartials(const Partials& partials, void* total, DType dtype, Stream stream);
/// Cuts the total into parts of `size` floats, or less for the last, and writes those that are not
/// null.
void SumPartials(const Partials& partials, std::array<void*, 3> totals, int size, DType dtype,
                 Stream stream);

}  // namespace caffe::core::cuda
