// Element-wise math over tensors that broadcast. A layer writes its formula once as an Expr
// (caffe/lowering.hpp); its gradient, its fusion and the code for every device follow from that.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace caffe::core {

enum class Primitive : uint8_t;
struct Extent;
struct Operand;

/// An immutable tree of primitives. Copies share their nodes.
class Expr {
 public:
  Expr(double constant = 0);  // NOLINT(google-explicit-constructor): as in `x * 2`.

  // The other members serve the compiler, and may change with any version.
  explicit Expr(const Operand& operand);
  /// Evaluates constant subexpressions, and drops factors of 1 and terms of 0.
  static Expr Apply(Primitive primitive, std::vector<Expr> arguments);

  Primitive primitive() const;
  const std::vector<Expr>& arguments() const;
  const Operand& operand() const;
  double constant() const;
  /// What its operands broadcast to.
  const Extent& extent() const;
  /// The same for copies of one Expr, and only for them.
  const void* identity() const { return node_.get(); }
  bool Is(double value) const;

 private:
  struct Node;
  explicit Expr(Node node);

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
/// The nearest whole number, or of two the even one. It passes no gradient.
Expr Round(const Expr& x);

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

}  // namespace caffe::core
