// In true fp32, cuDNN is faster for many shapes in Caffe's own layout, NCHW, even with a transpose
// on either side.
#pragma once

#include "caffe/backend/cuda/convolution.hpp"

namespace caffe::core::cuda {

/// The problem on plain tensors, without its epilogue, and for a share of the batch that divides it
/// and keeps the transposed copies small.
ConvolutionProblem PlanarPart(const ConvolutionProblem& problem);

/// Computes `problem`, but for its epilogue, by running `inner`, a kernel for its PlanarPart, on
/// transposed copies in the workspace.
Kernel AroundPlanar(const ConvolutionProblem& problem, const Kernel& inner);

}  // namespace caffe::core::cuda
