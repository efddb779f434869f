// Convolutions in true fp32 on Hopper's tensor cores. See product.cuh.
#pragma once

#include "caffe/backend/cuda/hopper/operands.hpp"

namespace caffe::core::cuda::hopper::fp32 {

/// The forward direction or the data gradient, with the whole epilogue.
std::vector<Candidate> CorrelateCandidates(const ConvolutionProblem& problem);
std::vector<Candidate> WeightGradCandidates(const ConvolutionProblem& problem);

}  // namespace caffe::core::cuda::hopper::fp32
