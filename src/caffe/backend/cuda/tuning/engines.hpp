// What this build has to compute convolutions with.
#pragma once

#include <optional>

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core {

/// As cuDNN counts them: 91400 is 9.14.0.
struct CudnnVersion {
  size_t compiled, loaded;
};

/// Nothing in a build without cuDNN. Does not start CUDA.
std::optional<CudnnVersion> CudnnVersions();

namespace cuda {

namespace int8 {
struct Problem;
}

/// The parts that a build may lack. Each one that it has fills in its members at start-up.
struct OptionalKernels {
  static OptionalKernels& Get();

  std::vector<Family> (*cudnn)(const ConvolutionProblem&, const Target&) = nullptr;
  CudnnVersion (*cudnn_versions)() = nullptr;
  /// These give none on another GPU than Hopper, or for a problem that they cannot do.
  std::vector<Candidate> (*hopper)(const ConvolutionProblem&) = nullptr;
  std::vector<Candidate> (*halo)(const ConvolutionProblem&) = nullptr;
  std::vector<Candidate> (*hopper_int8)(const int8::Problem&) = nullptr;
};

/// The compute capability whose instructions our kernels use on the current GPU: 80 on an H100, if
/// the build holds only PTX for 8.0.
int CompiledCapability();

}  // namespace cuda
}  // namespace caffe::core
