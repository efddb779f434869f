#include "caffe/ops/expression/expr.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

namespace caffe::core {

Extent Extent::Broadcast(const Extent& other) const {
  const auto size = [](int64_t a, int64_t b) { return a == 1 ? b : a; };
  return {size(batch, other.batch), size(channels, other.channels), size(pixels, other.pixels)};
}

struct Expr::Node {
  Primitive primitive;
  std::vector<Expr> arguments;
  Operand operand;
  double constant;
  Extent extent;
};

Expr::Expr(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}

Expr::Expr(double constant) : Expr(Node{Primitive::kConstant, {}, {}, constant, {}}) {}

Expr::Expr(const Operand& operand)
    : Expr(Node{Primitive::kOperand, {}, operand, 0, operand.extent}) {}

Primitive Expr::primitive() const { return node_->primitive; }
const std::vector<Expr>& Expr::arguments() const { return node_->arguments; }
const Operand& Expr::operand() const { return node_->operand; }
double Expr::constant() const { return node_->constant; }
const Extent& Expr::extent() const { return node_->extent; }
bool Expr::Is(double value) const {
  return primitive() == Primitive::kConstant && constant() == value;
}

/// The argument that a primitive hands on as it is, if there is one.
static const Expr* UnchangedArgument(Primitive primitive, const std::vector<Expr>& arguments) {
  const auto neutral = [&](double value, bool commutes) -> const Expr* {
    if (arguments[1].Is(value)) return &arguments[0];
    return commutes && arguments[0].Is(value) ? &arguments[1] : nullptr;
  };
  switch (primitive) {
    case Primitive::kAdd:
    case Primitive::kSubtract:
      return neutral(0, primitive == Primitive::kAdd);
    case Primitive::kMultiply:
    case Primitive::kDivide:
    case Primitive::kPow:
      return neutral(1, primitive == Primitive::kMultiply);
    case Primitive::kSelect:
      if (arguments[0].primitive() != Primitive::kConstant) return nullptr;
      return &arguments[arguments[0].Is(0) ? 2 : 1];
    default:
      return nullptr;
  }
}

Expr Expr::Apply(Primitive primitive, std::vector<Expr> arguments) {
  if (const Expr* unchanged = UnchangedArgument(primitive, arguments)) return *unchanged;
  Extent extent;
  std::array<double, 3> constants{};
  size_t known = 0;
  for (const Expr& argument : arguments) {
    extent = extent.Broadcast(argument.extent());
    if (argument.primitive() == Primitive::kConstant) constants[known++] = argument.constant();
  }
  if (known == arguments.size())
    return Evaluate(primitive, constants[0], constants[1], constants[2]);
  return Expr(Node{primitive, std::move(arguments), {}, 0, extent});
}

Expr operator+(const Expr& a, const Expr& b) { return Expr::Apply(Primitive::kAdd, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return Expr::Apply(Primitive::kSubtract, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return Expr::Apply(Primitive::kMultiply, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return Expr::Apply(Primitive::kDivide, {a, b}); }
Expr operator-(const Expr& a) { return Expr::Apply(Primitive::kNegate, {a}); }
Expr operator<(const Expr& a, const Expr& b) { return Expr::Apply(Primitive::kLess, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return Expr::Apply(Primitive::kLessEqual, {a, b}); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr Equal(const Expr& a, const Expr& b) { return Expr::Apply(Primitive::kEqual, {a, b}); }

Expr Select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return Expr::Apply(Primitive::kSelect, {condition, if_true, if_false});
}

Expr Abs(const Expr& x) { return Expr::Apply(Primitive::kAbs, {x}); }
Expr Sqrt(const Expr& x) { return Expr::Apply(Primitive::kSqrt, {x}); }
Expr Exp(const Expr& x) { return Expr::Apply(Primitive::kExp, {x}); }
Expr Expm1(const Expr& x) { return Expr::Apply(Primitive::kExpm1, {x}); }
Expr Log(const Expr& x) { return Expr::Apply(Primitive::kLog, {x}); }
Expr Log1p(const Expr& x) { return Expr::Apply(Primitive::kLog1p, {x}); }
Expr Tanh(const Expr& x) { return Expr::Apply(Primitive::kTanh, {x}); }
Expr Sigmoid(const Expr& x) { return Expr::Apply(Primitive::kSigmoid, {x}); }
Expr Erf(const Expr& x) { return Expr::Apply(Primitive::kErf, {x}); }
Expr Sin(const Expr& x) { return Expr::Apply(Primitive::kSin, {x}); }
Expr Cos(const Expr& x) { return Expr::Apply(Primitive::kCos, {x}); }
Expr Round(const Expr& x) { return Expr::Apply(Primitive::kRound, {x}); }

Expr Pow(const Expr& base, const Expr& exponent) {
  if (exponent.Is(2)) return base * base;
  if (exponent.Is(3)) return base * base * base;
  if (exponent.Is(-1)) return 1 / base;
  return Expr::Apply(Primitive::kPow, {base, exponent});
}

Expr WithDerivative(const Expr& value, const Expr& x, const Expr& derivative) {
  return Expr::Apply(Primitive::kWithDerivative, {value, x, derivative});
}

Expr Detach(const Expr& value) { return WithDerivative(value, 0, 0); }

Expr Rectified(const Expr& x) { return Select(x <= 0, 0, x); }

Expr Softplus(const Expr& x) {
  return WithDerivative(Rectified(x) + Log1p(Exp(-Abs(x))), x, Sigmoid(x));
}

Expr Clamp(const Expr& x, const Expr& low, const Expr& high) {
  return Select(x < low, low, Select(x > high, high, x));
}

std::vector<Expr> Substitute(const std::vector<Expr>& roots, const Replacement& replace) {
  std::unordered_map<const void*, Expr> done;
  const std::function<Expr(const Expr&)> visit = [&](const Expr& node) {
    if (const auto found = done.find(node.identity()); found != done.end()) return found->second;
    std::optional<Expr> result = replace(node);
    if (!result) {
      std::vector<Expr> arguments;
      std::ranges::transform(node.arguments(), std::back_inserter(arguments), visit);
      const bool same =
          std::ranges::equal(arguments, node.arguments(), {}, &Expr::identity, &Expr::identity);
      result = same ? node : Expr::Apply(node.primitive(), std::move(arguments));
    }
    return done.emplace(node.identity(), *result).first->second;
  };
  std::vector<Expr> results;
  std::ranges::transform(roots, std::back_inserter(results), visit);
  return results;
}

Expr WithoutDerivatives(const Expr& value) {
  const auto strip = [](const Expr& node) -> std::optional<Expr> {
    if (node.primitive() != Primitive::kWithDerivative) return std::nullopt;
    return WithoutDerivatives(node.arguments().front());
  };
  return Substitute({value}, strip).front();
}

std::vector<Expr> PostOrder(const std::vector<Expr>& roots) {
  std::vector<Expr> order;
  std::unordered_set<const void*> seen;
  const std::function<void(const Expr&)> visit = [&](const Expr& node) {
    if (!seen.insert(node.identity()).second) return;
    std::ranges::for_each(node.arguments(), visit);
    order.push_back(node);
  };
  std::ranges::for_each(roots, visit);
  return order;
}

}  // namespace caffe::core
