#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda {

/// Our own kernels for a 3x3 convolution with one filter for each channel, at a stride of 1 or 2.
/// Nothing for any other problem.
std::optional<Kernel> Depthwise3x3(const ConvolutionProblem& problem);

}  // namespace caffe::core::cuda
