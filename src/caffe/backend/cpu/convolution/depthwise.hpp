#pragma once

#include <vector>

#include "caffe/backend/cpu/convolution/conv_parts.hpp"

namespace caffe::core::cpu {

/// A problem that kDepthwiseConvolution has chosen, to be computed a piece at a time.
struct DepthwisePlan {
  struct Operands {
    const float *x, *weights, *bias;
  };

  explicit DepthwisePlan(const ConvProblem& problem);

  /// Writes some rows and vectors of one image of y. The first row of vector 0 would start at `to`,
  /// and that of each next vector lies `block_stride` further.
  void Run(const Operands& operands, int image, Range rows, Range vectors, float* to,
           int64_t block_stride) const;

  Planes x, y;
  int stride, top_pad, left_pad;
  bool relu;
  Range all_vectors;
  /// A row of padding.
  std::vector<float> zeros;
};

}  // namespace caffe::core::cpu
