#include "caffe/ops/expression/formula.hpp"

#include <cctype>
#include <charconv>
#include <numbers>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

using Arguments = const std::vector<Expr>&;

struct FormulaFunction {
  size_t arity;
  Expr (*apply)(Arguments);
};

template <Expr (*kFunction)(const Expr&)>
constexpr FormulaFunction kUnary = {1, [](Arguments x) { return kFunction(x[0]); }};

const std::map<std::string, FormulaFunction> kFormulaFunctions = {
    {"abs", kUnary<Abs>},
    {"clip", {3, [](Arguments x) { return Clamp(x[0], x[1], x[2]); }}},
    {"cos", kUnary<Cos>},
    {"round", kUnary<Round>},
    {"detach", kUnary<Detach>},
    {"erf", kUnary<Erf>},
    {"exp", kUnary<Exp>},
    {"expm1", kUnary<Expm1>},
    {"log", kUnary<Log>},
    {"log1p", kUnary<Log1p>},
    {"max", {2, [](Arguments x) { return Select(x[0] < x[1], x[1], x[0]); }}},
    {"min", {2, [](Arguments x) { return Select(x[0] > x[1], x[1], x[0]); }}},
    {"pow", {2, [](Arguments x) { return Pow(x[0], x[1]); }}},
    {"relu", kUnary<Rectified>},
    {"sigmoid", kUnary<Sigmoid>},
    {"sin", kUnary<Sin>},
    {"softplus", kUnary<Softplus>},
    {"sqrt", kUnary<Sqrt>},
    {"tanh", kUnary<Tanh>},
    {"where", {3, [](Arguments x) { return Select(x[0], x[1], x[2]); }}},
};

template <typename Value>
std::string NamesIn(const std::map<std::string, Value>& table) {
  std::string names;
  for (const auto& entry : table) names += (names.empty() ? "" : ", ") + entry.first;
  return names;
}

/// Recursive descent, with one method for each level of precedence.
class FormulaParser {
 public:
  FormulaParser(std::string_view text, const std::map<std::string, Expr>& variables)
      : text_(text), variables_(variables) {}

  Expr Whole() {
    Expr value = Comparison();
    if (Peek() != '\0' || at_ < text_.size()) Fail("an operator or the end is expected");
    return value;
  }

 private:
  /// Bounds the depth of the recursion, and the size of the gradient's kernel.
  static constexpr int kMostTerms = 64;

  template <typename... Parts>
  [[noreturn]] void Fail(const Parts&... parts) const {
    throw Error("column ", at_ + 1, " of the expression: ", parts...);
  }

  /// The next character that is not a blank, or 0 at the end.
  unsigned char Peek() {
    while (at_ < text_.size() && std::isspace(static_cast<unsigned char>(text_[at_])) != 0) ++at_;
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  bool Take(std::string_view token) {
    Peek();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void Close() {
    if (!Take(")")) Fail("\")\" is expected");
  }

  Expr Comparison() {
    Expr left = Sum();
    if (Take("<=")) return left <= Sum();
    if (Take(">=")) return left >= Sum();
    if (Take("==")) return Equal(left, Sum());
    if (Take("!=")) return 1 - Equal(left, Sum());
    if (Take("<")) return left < Sum();
    if (Take(">")) return left > Sum();
    return left;
  }

  Expr Sum() {
    for (Expr value = Product();;) {
      if (Take("+")) {
        value = value + Product();
      } else if (Take("-")) {
        value = value - Product();
      } else {
        return value;
      }
    }
  }

  Expr Product() {
    for (Expr value = Factor();;) {
      if (Take("*")) {
        value = value * Factor();
      } else if (Take("/")) {
        value = value / Factor();
      } else {
        return value;
      }
    }
  }

  Expr Factor() {
    if (++terms_ > kMostTerms) Fail("it has over ", kMostTerms, " terms; use several layers");
    if (Take("-")) return -Factor();
    if (Take("+")) return Factor();
    const Expr base = Atom();
    return Take("**") || Take("^") ? Pow(base, Factor()) : base;
  }

  Expr Atom() {
    if (std::isdigit(Peek()) != 0 || Peek() == '.') return Number();
    if (std::isalpha(Peek()) != 0 || Peek() == '_') return Named();
    if (!Take("(")) Fail("a number, a name or \"(\" is expected");
    Expr value = Comparison();
    Close();
    return value;
  }

  Expr Number() {
    double value = 0;
    const auto [end, fault] = std::from_chars(&text_[at_], text_.data() + text_.size(), value);
    if (fault != std::errc()) Fail("the number is malformed or out of range");
    at_ = end - text_.data();
    return value;
  }

  Expr Named() {
    const size_t start = at_;
    const auto in_name = [](unsigned char each) { return std::isalnum(each) != 0 || each == '_'; };
    while (at_ < text_.size() && in_name(text_[at_])) ++at_;
    const std::string name(text_.substr(start, at_ - start));
    if (Take("(")) return Call(name, start);
    if (const auto found = variables_.find(name); found != variables_.end()) return found->second;
    if (name == "pi") return std::numbers::pi;
    at_ = start;
    Fail('"', name, "\" is no variable; there are ", NamesIn(variables_));
  }

  Expr Call(const std::string& name, size_t start) {
    const auto function = kFormulaFunctions.find(name);
    if (function == kFormulaFunctions.end()) {
      at_ = start;
      Fail('"', name, "\" is no function; there are ", NamesIn(kFormulaFunctions));
    }
    std::vector<Expr> arguments = {Comparison()};
    while (Take(",")) arguments.push_back(Comparison());
    Close();
    if (arguments.size() == function->second.arity) return function->second.apply(arguments);
    at_ = start;
    Fail(name, " is given ", arguments.size(), " arguments, but takes ", function->second.arity);
  }

  std::string_view text_;
  const std::map<std::string, Expr>& variables_;
  size_t at_ = 0;
  int terms_ = 0;
};

}  // namespace

Expr ParseFormula(std::string_view text, const std::map<std::string, Expr>& variables) {
  return FormulaParser(text, variables).Whole();
}

}  // namespace caffe::core
