// Our own kernels for a convolution over two axes with one filter for each channel.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/backend/cuda/jit/compiler.hpp"

namespace caffe::core::cuda {

/// How much one thread computes at a time.
struct DepthwiseTiling {
  int channels, rows, columns;
};

/// The tilings to try, with the most promising first. Empty if these kernels cannot do the problem.
std::vector<DepthwiseTiling> DepthwiseTilings(const ConvolutionProblem& problem);

KernelSource DepthwiseSource(const ConvolutionProblem& problem, const DepthwiseTiling& tile);
/// The resulting kernel includes the whole epilogue.
Kernel MakeDepthwise(const ConvolutionProblem& problem, const DepthwiseTiling& tile);

}  // namespace caffe::core::cuda
