// The directions of TiledCandidates. Tiles have 128 columns if `wide`, and else 64.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda::portable {

/// These kernels include the whole epilogue if a group's results are a multiple of eight, and
/// otherwise only its head.
Kernel MakeForward(const ConvolutionProblem& problem, const Target& target, bool wide);
Kernel MakeDataGrad(const ConvolutionProblem& problem, const Target& target, bool wide);

/// The weight gradient's kernel has no epilogue.
Kernel MakeWeightGrad(const ConvolutionProblem& problem, const Target& target, bool wide);

}  // namespace caffe::core::cuda::portable
