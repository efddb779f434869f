// Our own convolutions for Hopper, in half precision: implicit matrix products on the warp-group
// tensor-core instructions, fed by the tensor memory accelerator (TMA).
#pragma once

#include "caffe/backend/cuda/convolution.hpp"

namespace caffe::core::cuda::hopper {

/// None on another GPU, or for a problem that they cannot do. Each does the whole epilogue.
std::vector<Candidate> Candidates(const ConvolutionProblem& problem);

}  // namespace caffe::core::cuda::hopper
