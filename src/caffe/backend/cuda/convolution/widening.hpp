// Tensor cores want many channels, in eights. A convolution with narrow groups, or with few or odd
// channels, equals a wider one on the same images whose weights are mostly zeros: neighbouring
// groups become one, and in a channels-last image so do neighbouring pixels.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda {

class Widening {
 public:
  /// The widenings of a problem that are worth timing.
  static std::vector<Widening> Of(const ConvolutionProblem& problem);

  /// Where pixels are joined, this has only the head of the epilogue.
  const ConvolutionProblem& wide() const { return wide_; }
  bool joins_pixels() const { return pixels_ > 1; }
  std::string name() const;

  /// The kernel for the original problem, from one for the wide one.
  Kernel WrapKernel(const Kernel& inner) const;

 private:
  /// Joins so many groups, and so many pixels of a row of y.
  Widening(const ConvolutionProblem& problem, int64_t groups, int64_t pixels);

  ConvolutionProblem narrow_, wide_;
  int64_t groups_, pixels_;
};

}  // namespace caffe::core::cuda
