#include "caffe/ops/expression/derivatives.hpp"

#include <algorithm>
#include <numbers>
#include <unordered_map>

namespace caffe::core {
namespace {

/// A contribution to a node's gradient. It counts only where the Selects above the node took its
/// branch. That choice is applied last, since 0 times the other branch's infinity would be NaN.
struct Term {
  Expr value;
  Expr condition = 1;
  /// Whether it counts where `condition` holds, or where it does not.
  bool where_true = true;

  Expr Counts() const { return where_true ? condition : Equal(condition, 0); }
  Expr Guarded() const {
    return where_true ? Select(condition, value, 0) : Select(condition, 0, value);
  }
  Term Within(const Expr& branch_condition, bool branch) const {
    if (condition.Is(1)) return {value, branch_condition, branch};
    const Term inner{value, branch_condition, branch};
    return {value, Select(Counts(), inner.Counts(), 0)};
  }
};

Term AddTerms(const Term& a, const Term& b) {
  if (a.condition.identity() == b.condition.identity()) {
    if (a.where_true == b.where_true) return {a.value + b.value, a.condition, a.where_true};
    return {a.where_true ? Select(a.condition, a.value, b.value)
                         : Select(a.condition, b.value, a.value)};
  }
  const Expr sum = a.Guarded() + b.Guarded();
  if (a.condition.Is(1) || b.condition.Is(1)) return {sum};
  return {sum, Select(a.Counts(), 1, b.Counts())};
}

/// The gradient of argument `index` of `y`, from `g`, that of y. Nothing if there is none.
std::optional<Expr> ChainRule(const Expr& y, size_t index, const Expr& g) {
  const Expr& a = y.arguments().front();
  const Expr& b = y.arguments().back();
  switch (y.primitive()) {
    case Primitive::kWithDerivative:
      return index == 1 ? std::optional(g * b) : std::nullopt;
    case Primitive::kAdd:
      return g;
    case Primitive::kSubtract:
      return index == 0 ? g : -g;
    case Primitive::kMultiply:
      return g * (index == 0 ? b : a);
    case Primitive::kDivide:
      return index == 0 ? g / b : -(g * y) / b;
    case Primitive::kNegate:
      return -g;
    case Primitive::kAbs:
      return g * ((a > 0) - (a < 0));
    case Primitive::kSqrt:
      return g * 0.5 / y;
    case Primitive::kExp:
      return g * y;
    case Primitive::kExpm1:
      return g * Exp(a);
    case Primitive::kLog:
      return g / a;
    case Primitive::kLog1p:
      return g / (1 + a);
    case Primitive::kPow:
      if (index == 0) return Select(Equal(b, 0), 0, g * b * Pow(a, b - 1));
      return Select(Equal(a, 0), 0, g * y * Log(a));
    case Primitive::kTanh:
      return g * (1 - y * y);
    case Primitive::kSigmoid:
      return g * y * (1 - y);
    case Primitive::kErf:
      return g * (2 * std::numbers::inv_sqrtpi) * Exp(-(a * a));
    case Primitive::kSin:
      return g * Cos(a);
    case Primitive::kCos:
      return -(g * Sin(a));
    default:
      return std::nullopt;
  }
}

template <typename Terms, typename Key>
void Accumulate(Terms& terms, const Key& key, const Term& term) {
  const auto [entry, added] = terms.try_emplace(key, term);
  if (!added) entry->second = AddTerms(entry->second, term);
}

}  // namespace

std::map<Operand, Expr> Gradients(const std::vector<Expr>& roots, const std::vector<Expr>& seeds) {
  std::unordered_map<const void*, Term> of_node;
  std::map<Operand, Term> of_operand;
  for (size_t i = 0; i < roots.size(); ++i) Accumulate(of_node, roots[i].identity(), {seeds[i]});
  std::vector<Expr> nodes = PostOrder(roots);
  std::ranges::reverse(nodes);
  for (const Expr& node : nodes) {
    const auto found = of_node.find(node.identity());
    if (found == of_node.end()) continue;
    const Term term = found->second;
    if (node.primitive() == Primitive::kOperand) Accumulate(of_operand, node.operand(), term);
    const std::vector<Expr>& arguments = node.arguments();
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (node.primitive() == Primitive::kSelect) {
        if (i > 0) Accumulate(of_node, arguments[i].identity(), term.Within(arguments[0], i == 1));
      } else if (const std::optional<Expr> value = ChainRule(node, i, term.value)) {
        Accumulate(of_node, arguments[i].identity(), {*value, term.condition, term.where_true});
      }
    }
  }
  std::map<Operand, Expr> gradients;
  for (const auto& [operand, term] : of_operand) gradients.emplace(operand, term.Guarded());
  return gradients;
}

}  // namespace caffe::core
