#pragma once

#include "caffe/backend/cpu/convolution/stencil.hpp"

namespace caffe::core::cpu {

/// A problem that kDepthwiseConvolution has chosen, forward or for the data's gradient, to be
/// computed a piece at a time.
struct DepthwisePlan {
  struct Operands {
    const float *source, *weights, *bias;
    /// Row 0 of vector 0 would lie this far from the addend's start and from `target`.
    int64_t origin;
    /// From one vector of channels to the next, in those two.
    int64_t vector_stride;
    const float* addend;
    float *target, *scratch;
  };

  explicit DepthwisePlan(const ConvProblem& problem);

  int64_t scratch_floats() const { return stencil.band_floats() + group * set_weights; }

  /// Writes one vector of one image, in some rows of each of the stencil's phases.
  void Run(const Operands& operands, int image, int vector, Range rows) const;

  Stencil stencil;
  bool relu, transposed;
  /// The channels of a group, and the vectors of an image.
  int group, vectors;
  /// The floats of a vector of weights for each place in the kernel.
  int64_t set_weights;
};

}  // namespace caffe::core::cpu
