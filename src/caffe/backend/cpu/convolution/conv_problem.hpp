// Convolution's three ops as one problem, and the algorithms that solve it.
#pragma once

#include <array>
#include <optional>

#include "caffe/backend/cpu/loops/threads.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core::cpu {

enum class Direction { kForward, kData, kWeights };

/// A convolution from x to y. The backward directions read or write gradients of the same shapes.
struct ConvProblem {
  Direction direction;
  ConvGeometry geometry;
  TensorDesc x, weights, y;
  /// The forward direction's epilogue. The addend has the format of y.
  bool bias = false, addend = false, relu = false;
  /// The type in which the two factors may be multiplied. The result is fp32.
  DType factors = DType::kF32;

  double products() const {
    return static_cast<double>(y.shape.count()) * static_cast<double>(weights.shape.count(1));
  }
  int threads() const { return ThreadsForProducts(products()); }
};

struct Range {
  int begin, end;

  int size() const { return end - begin; }
  /// One of `parts` pieces, whose sizes differ by one at most.
  Range Part(int64_t part, int64_t parts) const {
    return {begin + static_cast<int>(size() * part / parts),
            begin + static_cast<int>(size() * (part + 1) / parts)};
  }
};

/// Gets the pixels of one vector of one image of a result, as soon as a task has finished them.
using PieceVisitor = std::function<void(int task, int image, int vector, Range pixels)>;

/// A kernel that reports each piece of its result once, unless the visitor is empty. Only the
/// weights' gradient, which has no pieces, takes a workspace.
struct PiecewiseKernel {
  Kernel Whole() const {
    return {[run = run](const Launch& launch) { run(launch, nullptr); }, workspace_bytes, note};
  }

  int tasks;
  std::function<void(const Launch&, const PieceVisitor&)> run;
  size_t workspace_bytes;
  std::string note;
};

struct ConvAlgorithm {
  /// Declines, or sets the problem's three formats to those that it needs.
  bool (*choose)(ConvProblem&);
  Kernel (*make)(const ConvProblem&);
  PiecewiseKernel (*make_by_pieces)(const ConvProblem&) = nullptr;
};

/// oneDNN's kernels for factors in bf16, where those are allowed and have enough channels to gain.
extern const ConvAlgorithm kBf16Convolution;
/// For 3x3 and 5x5 kernels of stride 1, where it should be the fastest.
extern const ConvAlgorithm kWinogradConvolution;
/// For two spatial axes, and one group or groups of whole vectors, but not for the data's gradient.
extern const ConvAlgorithm kDirectConvolution;
/// For two spatial axes, and groups that have one size on both sides, which divides a vector.
extern const ConvAlgorithm kDepthwiseConvolution;
/// For two spatial axes and one group, from a vector of channels or more to fewer.
extern const ConvAlgorithm kNarrowConvolution;
/// oneDNN's kernels in fp32.
extern const ConvAlgorithm kLibraryConvolution;

/// The first that accepts a problem is used.
inline constexpr std::array kConvAlgorithms = {&kBf16Convolution,   &kWinogradConvolution,
                                               &kDirectConvolution, &kDepthwiseConvolution,
                                               &kNarrowConvolution, &kLibraryConvolution};

}  // namespace caffe::core::cpu
