#include <gmock/gmock.h>

#include <limits>

#include "caffe/backend/cpu/loops/vector_math.hpp"
#include "caffe/ops/expression/formula.hpp"
#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

LayerCase FormulaCase(const string& name, const string& expression,
                      const std::function<double(double)>& formula, double low = -2) {
  return {.name = name,
          .layers = "type: 'Formula' formula_param { expression: '" + expression + "' }",
          .inputs = {Reals({2, 6, 5, 7}, low, 2)},
          .formula = Each(formula),
          .slack = 2};
}

/// Two bottoms and two parameters, each of which broadcasts in its own way.
Tensors GatedFormula(const Tensors& in, const Tensors& params) {
  Tensor y = in[0];
  for (size_t i = 0; i < y.values.size(); ++i) {
    const vector<int> at = y.Index(i);
    y.values[i] = in[0].values[i] * in[1].at({at[0], at[1]}) * params[0].values[at[1]] +
                  params[1].values[0] * in[2].values[at[0]];
  }
  return {y};
}

const vector<LayerCase> kFormulaCases = {
    FormulaCase("Mish", "x * tanh(softplus(x))",
                [](double x) { return x * std::tanh(std::log1p(std::exp(x))); }),
    FormulaCase("Gelu", "0.5 * x * (1 + erf(x / sqrt(2)))",
                [](double x) { return 0.5 * x * (1 + std::erf(x / std::sqrt(2))); }),
    FormulaCase("Precedence", "-x^2 + 2**-1 * x - 6 / 3 / 2",
                [](double x) { return -x * x + x / 2 - 1; }),
    FormulaCase("Waves", "sin(pi * x / 4) * cos(x) + expm1(x / 2)",
                [](double x) { return std::sin(M_PI * x / 4) * std::cos(x) + std::expm1(x / 2); }),
    FormulaCase(
        "Powers", "pow(x, x) + log(x) + log1p(x) / sqrt(x)",
        [](double x) { return std::pow(x, x) + std::log(x) + std::log1p(x) / std::sqrt(x); }, 0.5),
    FormulaCase("NanInTheOtherBranch",
                "where(x > 5, sqrt(x - 5), where(x < -5, log(-5 - x), 3 * x))",
                [](double x) { return 3 * x; }),
    FormulaCase("Constant", "1.5", [](double) { return 1.5; }),
    FormulaCase("Identity", "x", [](double x) { return x; }),
    {.name = "Broadcasts",
     .layers = R"(type: 'Formula' formula_param { expression: 'image * gate * a + b * item'
                  variable: ['image', 'gate', 'item'] parameter { name: 'a' }
                  parameter { name: 'b' channel_shared: true } })",
     .inputs = {Reals({3, 12, 5, 4}), Reals({3, 12}), Reals({3})},
     .formula = GatedFormula,
     .slack = 2},
};

}  // namespace

INSTANTIATE_LAYER_TESTS(Formula, kFormulaCases);

TEST(FormulaParser, GivesTheColumnOfAMistake) {
  const auto error = [](const string& text) {
    return ErrorOf([&] { core::ParseFormula(text, {{"x", core::Expr(core::Operand{0})}}); });
  };
  using testing::HasSubstr;
  EXPECT_THAT(error("x * tanh(y)"), HasSubstr("column 10 of the expression: \"y\" is no variable"));
  EXPECT_THAT(error("x + mish(x)"),
              HasSubstr("column 5 of the expression: \"mish\" is no function"));
  EXPECT_THAT(error("2 * max(x)"), HasSubstr("column 5 of the expression: max is given 1"));
  EXPECT_THAT(error("(x + 1"), HasSubstr("column 7 of the expression: \")\" is expected"));
  EXPECT_THAT(error("x x"), HasSubstr("column 3 of the expression: an operator"));
  EXPECT_THAT(error(""), HasSubstr("column 1 of the expression: a number"));
  EXPECT_THAT(error("1e999"), HasSubstr("out of range"));
  EXPECT_THAT(error(string(100000, '(')), HasSubstr("use several layers"));
}

TEST(FormulaLayer, RefusesABottomThatDoesNotBroadcast) {
  EXPECT_THAT(
      SetUpError("type: 'Formula' formula_param { expression: 'x + y' }", {{2, 3, 4}, {2, 4}}),
      testing::HasSubstr("it needs the same shape"));
}

TEST(VectorMath, IsAsExactAsAFloatCanBe) {
  using Math = core::VectorMath;
  for (double place = -110; place < 88.7; place += 0.0137) {
    for (const float x : {static_cast<float>(place), static_cast<float>(place * 1e-6)}) {
      const auto expect = [x](float actual, double expected) {
        ASSERT_NEAR(actual, expected, 4e-7 * std::abs(expected) + 2e-45) << x;
      };
      expect(Math::Exp(x), std::exp(double{x}));
      expect(Math::Expm1(x), std::expm1(double{x}));
      expect(Math::Tanh(x), std::tanh(double{x}));
      expect(Math::Erf(x), std::erf(double{x}));
      expect(Math::Log(Math::Exp(x) + 1e-44F), std::log(double{Math::Exp(x) + 1e-44F}));
      if (x > -1) expect(Math::Log1p(x), std::log1p(double{x}));
      if (x > -87) expect(Math::Sigmoid(x), 1 / (1 + std::exp(-double{x})));
    }
  }
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_EQ(Math::Exp(kInfinity), kInfinity);
  EXPECT_EQ(Math::Exp(-kInfinity), 0);
  EXPECT_EQ(Math::Expm1(-kInfinity), -1);
  EXPECT_EQ(Math::Tanh(kInfinity), 1);
  EXPECT_EQ(Math::Erf(-kInfinity), -1);
  EXPECT_EQ(Math::Sigmoid(-kInfinity), 0);
  EXPECT_EQ(Math::Sigmoid(kInfinity), 1);
  EXPECT_EQ(Math::Log1p(-1), -kInfinity);
  EXPECT_EQ(Math::Log1p(kInfinity), kInfinity);
  EXPECT_TRUE(std::isnan(Math::Log(-1)) && std::isnan(Math::Log(NAN)) &&
              std::isnan(Math::Erf(NAN)) && std::isnan(Math::Sigmoid(NAN)));
  EXPECT_TRUE(std::isnan(Math::Exp(NAN)) && std::isnan(Math::Expm1(NAN)) &&
              std::isnan(Math::Tanh(NAN)));
}

}  // namespace caffe
