#pragma once

#include "caffe/backend/cuda/convolution/epilogue.hpp"
#include "caffe/backend/cuda/tuning/tuner.hpp"
#include "caffe/ops/product/fused_product.hpp"

namespace caffe::core::cuda {

/// A region that is a problem's epilogue. The kernel's operands are then those of `op`.
struct FusedRegion {
  FusedProduct op;
  Signature signature;
};

/// Tensors are channels-last, and named as in the forward direction. A kernel's operands are those
/// of the direction's op, of which the first are
///
///     forward:          x, weights -> y
///     data gradient:    y, weights -> x
///     weight gradient:  x, y -> weights, which may be fp32 where the others are not
///
/// y may be a channel view. In the forward direction, the epilogue is then only a bias and a ReLU.
struct ConvolutionProblem {
  Direction direction;
  ConvGeometry geometry;
  TensorDesc x, weights, y;
  Epilogue epilogue;
  /// If not null, this replaces `epilogue`. Only the kernels that NVRTC compiles support it.
  std::shared_ptr<const FusedRegion> fused_region;

  ConvolutionProblem With(const Epilogue& other) const {
    return {direction, geometry, x, weights, y, other};
  }
  /// The tensor that the epilogue works on.
  const TensorDesc& finished() const { return direction == Direction::kDataGrad ? x : y; }
  double operations() const {
    return 2 * static_cast<double>(y.shape.count()) * static_cast<double>(weights.shape.count(1));
  }
};

/// The ways to compute it, among which the tuner chooses. See FamilyList for `halvings`.
std::vector<Family> FamiliesFor(const ConvolutionProblem& problem, const Target& target,
                                int halvings = 0);

using CandidatesFor = std::function<std::vector<Candidate>(const ConvolutionProblem&)>;

/// The kernels of `product`, which does the head of the epilogue or none of it, each followed by a
/// pass that does the rest.
CandidateList WithRestOfEpilogue(const ConvolutionProblem& problem, bool does_head,
                                 const CandidatesFor& product);

}  // namespace caffe::core::cuda
