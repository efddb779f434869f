#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda {

/// Kernels for 16-bit convolutions whose channels are no multiple of eight, where one image fits
/// into shared memory. The libraries would pad such operands in separate launches, which at these
/// sizes take longer than the product. Returns no candidates for any other problem.
std::vector<Candidate> SmallImageCandidates(const ConvolutionProblem& problem);

}  // namespace caffe::core::cuda
