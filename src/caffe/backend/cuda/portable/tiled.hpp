// The directions of TiledCandidates.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda::portable {

enum class Arithmetic {
  kRounded,  ///< One product on tensor cores, in which floats are tf32.
  kFma,
  kSplit,  ///< Three products of tf32, which are as exact as fp32.
};

struct Variant {
  /// Whether tiles have 128 columns, and not 64.
  bool wide;
  Arithmetic arithmetic;
};

/// These kernels include the whole epilogue if a group's results are a multiple of eight, and
/// otherwise only its head.
Kernel MakeForward(const ConvolutionProblem& problem, const Target& target, Variant variant);
Kernel MakeDataGrad(const ConvolutionProblem& problem, const Target& target, Variant variant);

/// The weight gradient's kernel has no epilogue.
Kernel MakeWeightGrad(const ConvolutionProblem& problem, const Target& target, Variant variant);

}  // namespace caffe::core::cuda::portable
