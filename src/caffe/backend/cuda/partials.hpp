// Sums over a whole tensor go through one partial result for each block. Adding those in a fixed
// order, without atomics, gives the same bits in every run.
#pragma once

#include "caffe/base/tensor_desc.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core::cuda {

struct Partials {
  const float* values;
  int count;
  /// The floats in each, and how far apart they start; 0 stands for `size`.
  int size, pitch = 0;
  /// If not 0, each is a matrix of so many rows, and the total is its transpose.
  int transposed_rows = 0;
};

void SumPartials(const Partials& partials, void* total, DType dtype, Stream stream);

}  // namespace caffe::core::cuda
