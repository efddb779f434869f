#pragma once

#include "caffe/backend/cuda/hopper/operands.hpp"
#include "caffe/backend/cuda/jit/compiler.hpp"

namespace caffe::core::cuda::hopper {

/// The forward direction or the data gradient, in tiles of 128 pixels and 64 or 128 channels.
Kernel MakeTiled(const ConvolutionProblem& problem, const Operands& operands, bool wide);
/// That kernel, for a problem whose epilogue is a region.
KernelSource TiledSource(const ConvolutionProblem& problem, bool wide);

/// Direct convolutions, with any prologue.
std::vector<Candidate> HaloCandidates(const ConvolutionProblem& problem);
/// Their kernels, for a GPU with so many multiprocessors.
std::vector<KernelSource> HaloSources(const ConvolutionProblem& problem, int multiprocessors);

/// Those of the weights' gradient, and their kernel.
std::vector<Candidate> HaloGradCandidates(const ConvolutionProblem& problem);
std::optional<KernelSource> HaloGradSource(const ConvolutionProblem& problem);

/// The forward direction for few pixels, with no more epilogue than a library's. Each tile's sum is
/// shared among 1, 2, 4 or 8 blocks, at most as many as it has units.
Kernel MakeSplit(const ConvolutionProblem& problem, const Operands& operands, int splits);

/// The weight gradient, in tiles of 64 or 128 outputs and 64 or 128 inputs. With sums, `tall`
/// equals `wide`.
Kernel MakeWeightGrad(const ConvolutionProblem& problem, const Operands& operands, bool tall,
                      bool wide);

}  // namespace caffe::core::cuda::hopper
