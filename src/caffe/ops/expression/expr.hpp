// Element-wise math over tensors that broadcast. A layer writes its formula once as an Expr; its
// gradient, its fusion and the code for every device follow from that.
#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "caffe/base/shape.hpp"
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

/// An immutable tree of primitives. Copies share their nodes.
class Expr {
 public:
  Expr(double constant = 0);  // NOLINT(google-explicit-constructor): as in `x * 2`.
  explicit Expr(const Operand& operand);
  /// Evaluates constant subexpressions, and drops factors of 1 and terms of 0.
  static Expr Apply(Primitive primitive, std::vector<Expr> arguments);

  Primitive primitive() const { return node_->primitive; }
  const std::vector<Expr>& arguments() const { return node_->arguments; }
  const Operand& operand() const { return node_->operand; }
  double constant() const { return node_->constant; }
  /// What its operands broadcast to.
  const Extent& extent() const { return node_->extent; }
  /// The same for copies of one Expr, and only for them.
  const void* identity() const { return node_.get(); }

  bool Is(double value) const { return primitive() == Primitive::kConstant && constant() == value; }

 private:
  struct Node {
    Primitive primitive;
    std::vector<Expr> arguments;
    Operand operand;
    double constant;
    Extent extent;
  };
  explicit Expr(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}

  std::shared_ptr<const Node> node_;
};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
/// Comparisons give 1 or 0, and pass no gradient.
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr Equal(const Expr& a, const Expr& b);
/// The branch that is not taken has no effect on the value or the gradient, even if it is NaN.
Expr Select(const Expr& condition, const Expr& if_true, const Expr& if_false);

Expr Abs(const Expr& x);
Expr Sqrt(const Expr& x);
Expr Exp(const Expr& x);
Expr Expm1(const Expr& x);
Expr Log(const Expr& x);
Expr Log1p(const Expr& x);
Expr Pow(const Expr& base, const Expr& exponent);
Expr Tanh(const Expr& x);
Expr Sigmoid(const Expr& x);
Expr Erf(const Expr& x);
Expr Sin(const Expr& x);
Expr Cos(const Expr& x);

/// `value`, with `derivative` in the place of its derivative by `x`, and no other.
Expr WithDerivative(const Expr& value, const Expr& x, const Expr& derivative);
/// `value`, as a constant to differentiation.
Expr Detach(const Expr& value);

/// max(x, 0). NaN passes through, so that divergence stays visible.
Expr Rectified(const Expr& x);
/// log(1 + e^x)
Expr Softplus(const Expr& x);
/// The gradient passes within the bounds and on them. NaN passes through.
Expr Clamp(const Expr& x, const Expr& low, const Expr& high);

/// Gives a node's replacement, or nothing to keep it and look at its arguments.
using Replacement = std::function<std::optional<Expr>(const Expr&)>;
/// The same formulas after the replacements. What they shared, they still share.
std::vector<Expr> Substitute(const std::vector<Expr>& roots, const Replacement& replace);
/// The nodes under the roots, each once and after its arguments.
std::vector<Expr> PostOrder(const std::vector<Expr>& roots);

}  // namespace caffe::core
