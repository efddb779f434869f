// Our own kernels for a convolution in half precision with fewer than eight channels on one side.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/backend/cuda/jit/compiler.hpp"

namespace caffe::core::cuda {

/// Nothing if these kernels cannot do the problem.
std::optional<KernelSource> FewChannelSource(const ConvolutionProblem& problem);
/// None, or one that includes the whole epilogue.
std::vector<Candidate> FewChannelCandidates(const ConvolutionProblem& problem);

}  // namespace caffe::core::cuda
