// What the compiler needs of an Expr, beyond what layers write with (caffe/expression.hpp).
#pragma once

#include <compare>
#include <functional>
#include <optional>
#include <vector>

#include "caffe/base/shape.hpp"
#include "caffe/expression.hpp"
#include "caffe/ops/expression/primitives.hpp"

namespace caffe::core {

/// A tensor seen as batch x channels x pixels. It broadcasts along each axis of size 1. One with
/// more than one pixel does not broadcast at all, and its shape has the same three sizes, unless
/// only its first images are read.
struct Extent {
  int64_t batch = 1, channels = 1, pixels = 1;

  static Extent Of(const Shape& shape) { return {shape.batch(), shape.channels(), shape.pixels()}; }
  static Extent PerChannel(int64_t channels) { return {1, channels, 1}; }

  CAFFE_HOST_DEVICE int64_t count() const { return batch * channels * pixels; }
  /// What this one and `other` broadcast to.
  Extent Broadcast(const Extent& other) const;
  auto operator<=>(const Extent&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A tensor that an expression reads.
struct Operand {
  /// A ValueId; inside a Region, the position among the node's inputs.
  int id = -1;
  Extent extent;
  /// The element at which it starts. Only a plain tensor can be read in part.
  int64_t offset = 0;

  auto operator<=>(const Operand&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Gives a node's replacement, or nothing to keep it and look at its arguments.
using Replacement = std::function<std::optional<Expr>(const Expr&)>;
/// The same formulas after the replacements. What they shared, they still share.
std::vector<Expr> Substitute(const std::vector<Expr>& roots, const Replacement& replace);
/// The same value, for where no gradient is taken any more.
Expr WithoutDerivatives(const Expr& value);
/// The nodes under the roots, each once and after its arguments.
std::vector<Expr> PostOrder(const std::vector<Expr>& roots);

}  // namespace caffe::core
