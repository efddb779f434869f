// A kernel whose workspace is over the limit takes the batch in parts, one after the other.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda {

/// The problem for a share of the batch that divides it, and is at most what so many halvings
/// leave. It has only the head of the epilogue. Nothing if no such share keeps operands aligned.
std::optional<ConvolutionProblem> BatchPart(const ConvolutionProblem& problem, int halvings);

/// Computes `problem` with `inner`, a kernel for `part`.
Kernel InParts(const ConvolutionProblem& problem, const ConvolutionProblem& part,
               const Kernel& inner);

}  // namespace caffe::core::cuda
