// The directions of TiledCandidates. Tiles have 128 columns if `wide`, and else 64.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda::portable {

/// They do the whole epilogue if a group's results come in eights, and else only its head.
Kernel MakeForward(const ConvolutionProblem& problem, const Target& target, bool wide);
Kernel MakeDataGrad(const ConvolutionProblem& problem, const Target& target, bool wide);

/// Without an epilogue.
Kernel MakeWeightGrad(const ConvolutionProblem& problem, const Target& target, bool wide);

}  // namespace caffe::core::cuda::portable
