#pragma once

#include "caffe/backend/cuda/tuner.hpp"
#include "caffe/ops/convolution.hpp"

namespace caffe::core::cuda {

enum class Direction { kForward, kDataGrad, kWeightGrad };

/// Tensors are channels-last, and named as in the forward direction. A kernel's operands are
///
///     forward:          x, weights, bias? -> y
///     data gradient:    y, weights -> x
///     weight gradient:  x, y -> weights
struct ConvolutionProblem {
  Direction direction;
  ConvGeometry geometry;
  TensorDesc x, weights, y;
  bool bias = false, relu = false;

  bool has_epilogue() const { return bias || relu; }
  ConvolutionProblem WithoutEpilogue() const { return {direction, geometry, x, weights, y}; }
};

/// The ways to compute it, among which the tuner chooses.
std::vector<Family> FamiliesFor(const ConvolutionProblem& problem, const Target& target);

}  // namespace caffe::core::cuda
