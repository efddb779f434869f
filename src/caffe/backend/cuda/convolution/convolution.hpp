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

/// A region that x passes through. Its inputs are the kernel's last, but for x itself.
struct PrologueRegion {
  FusedPrologue op;
  /// Of the region alone.
  Signature signature;
};

/// The addend of a StridedAddend.
struct SparseAddend {
  Shape pixels;
  int row_stride, column_stride;
};

/// Tensors are channels-last, and named as in the forward direction. A kernel's operands are those
/// of the direction's op, of which the first are
///
///     forward:          x, weights -> y
///     data gradient:    y, weights -> x
///     weight gradient:  x, y -> weights, which may be fp32 where the others are not
///
/// x and y may be channel views. A result that is one has no addend.
struct ConvolutionProblem {
  Direction direction;
  ConvGeometry geometry;
  TensorDesc x, weights, y;
  Epilogue epilogue;
  /// If not null, this replaces `epilogue`. Only the kernels that NVRTC compiles support it.
  std::shared_ptr<const FusedRegion> fused_region;
  /// Only for a 1x1 convolution in the forward direction.
  std::shared_ptr<const PrologueRegion> prologue;
  /// If present, the image of a second product that joins this one. The kernel's operands are then
  /// those of JoinedProducts.
  TensorDesc joined;
  /// Only the halo kernels take this. Their operands are then those of StridedAddend.
  std::optional<SparseAddend> sparse_addend;

  /// Whether only some of our own kernels can do it, and libraries only in parts.
  bool fused() const { return fused_region || prologue || joined.present() || sparse_addend; }

  ConvolutionProblem With(const Epilogue& other) const {
    return {direction, geometry, x, weights, y, other};
  }
  /// The tensor that the epilogue works on.
  const TensorDesc& finished() const { return direction == Direction::kDataGrad ? x : y; }
  bool ReadsView() const {
    return (direction != Direction::kDataGrad && x.layout.pitch != 0) ||
           (direction != Direction::kForward && y.layout.pitch != 0);
  }
  bool HasView() const { return x.layout.pitch != 0 || y.layout.pitch != 0; }
  double operations() const {
    return 2 * static_cast<double>(y.shape.count()) * static_cast<double>(weights.shape.count(1));
  }
};

/// `op` is a convolution in any direction, a Gram, or an op of fused_product.hpp.
ConvolutionProblem ProblemOf(const Op& op, const Signature& signature);

/// The ways to compute it, among which the tuner chooses. See FamilyList for `halvings`.
std::vector<Family> FamiliesFor(const ConvolutionProblem& problem, const Target& target,
                                int halvings = 0);
/// Those, with the op's own operands. A fused op may also run as its parts.
std::vector<Family> FamiliesOfOp(const Op& op, const Target& target, const Signature& signature,
                                 int halvings = 0);

using CandidatesFor = std::function<std::vector<Candidate>(const ConvolutionProblem&)>;

/// The kernels of `product`, which does the head of the epilogue or none of it, each followed by a
/// pass that does the rest.
CandidateList WithRestOfEpilogue(const ConvolutionProblem& problem, bool does_head,
                                 const CandidatesFor& product);

}  // namespace caffe::core::cuda
