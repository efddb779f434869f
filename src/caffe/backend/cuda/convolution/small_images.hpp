#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda {

/// Kernels for halves whose channels are no multiple of eight, where one image fits into shared
/// memory. The libraries would pad such operands in launches of their own, which at these sizes
/// take longer than the product. None for another problem.
std::vector<Candidate> SmallImageCandidates(const ConvolutionProblem& problem);

}  // namespace caffe::core::cuda
