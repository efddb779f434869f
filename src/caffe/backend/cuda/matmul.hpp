#pragma once

#include "caffe/backend/cuda/tuning/tuner.hpp"

namespace caffe::core::cuda {

/// output 0 (rows x columns) = left (rows x depth) * right (depth x columns), through cuBLASLt.
/// All are row-major; a factor that is `transposed` is stored the other way round.
struct Matmul {
  struct Factor {
    int input;  ///< Which of the kernel's inputs it is.
    bool transposed;
  };
  int64_t rows, columns, depth;
  Factor left, right;
  /// Adds input 2 to each row, and rectifies.
  bool bias = false, relu = false;
  /// If not negative, the input that is added to the product, before the ReLU.
  int addend = -1;
  /// Whether the result is fp32, whatever the factors are.
  bool unrounded = false;
  /// If not 0, how far apart the stored rows are.
  int64_t left_pitch = 0, result_pitch = 0;
};

std::vector<Candidate> MatmulCandidates(const Matmul& matmul, const Target& target);

}  // namespace caffe::core::cuda
