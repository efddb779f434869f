// Our own convolutions for every GPU: any precision, channels, groups, strides and dilations, with
// one to three spatial axes. Patches are gathered as they are multiplied, and never written out.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda::portable {

/// Implicit matrix products, on tensor cores, and in fp32 also on FMA. The last candidate needs
/// next to no workspace.
std::vector<Candidate> TiledCandidates(const ConvolutionProblem& problem, const Target& target);

/// A thread for each result, for groups that are too narrow to fill a tile; else none.
std::vector<Candidate> NarrowCandidates(const ConvolutionProblem& problem, const Target& target);

}  // namespace caffe::core::cuda::portable
