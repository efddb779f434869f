#include "caffe/test/support/formulas.hpp"

namespace caffe {
namespace {

Tensors PreluFormula(const Tensors& in, const Tensors& params) {
  const Values& slopes = params[0].values;
  return {Tabulate(in[0].shape, [&](const vector<int>& at) {
    const double x = in[0].at(at);
    return std::max(x, 0.0) + slopes[slopes.size() == 1 ? 0 : at[1]] * std::min(x, 0.0);
  })};
}

const TestInput kActivationInput = Reals({2, 3, 5, 7});

const vector<LayerCase> kActivationCases = {
    {"AbsVal", "type: 'AbsVal'", {kActivationInput}, Each([](double x) { return std::abs(x); })},
    {"BNLL", "type: 'BNLL'", {kActivationInput}, Each([](double x) {
       return std::log(1 + std::exp(x));
     })},
    {"BNLLFarOut", "type: 'BNLL'", {Reals({33}, -200, 200)}, Each([](double x) {
       return std::log(1 + std::exp(x));
     })},
    {"Clip", "type: 'Clip' clip_param { min: -1 max: 0.5 }", {kActivationInput}, Each([](double x) {
       return std::clamp(x, -1.0, 0.5);
     })},
    {"ELU", "type: 'ELU' elu_param { alpha: 0.4 }", {kActivationInput}, Each([](double x) {
       return x > 0 ? x : 0.4 * (std::exp(x) - 1);
     })},
    {"Exp", "type: 'Exp'", {kActivationInput}, Each([](double x) { return std::exp(x); })},
    {"ExpBase2",
     "type: 'Exp' exp_param { base: 2 scale: -0.5 shift: 1 }",
     {Reals({33})},
     Each([](double x) { return std::pow(2, 1 - x / 2); })},
    {"GELU", "type: 'GELU'", {Reals({2, 3, 5, 7}, -6, 6)}, Each([](double x) {
       return x * std::erfc(-x / std::sqrt(2)) / 2;
     })},
    {"GELUByTanh",
     "type: 'GELU' gelu_param { approximate: TANH }",
     {kActivationInput},
     Each([](double x) {
       return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * std::pow(x, 3))));
     })},
    {"HardSigmoid",
     "type: 'HardSigmoid' hard_sigmoid_param { alpha: 0.5 }",
     {kActivationInput},
     Each([](double x) { return std::clamp(x + 1, 0.0, 2.0) / 2; })},
    {"HardSwish", "type: 'HardSwish'", {Reals({2, 3, 5, 7}, -4, 4)}, Each([](double x) {
       return x * std::clamp(x + 3, 0.0, 6.0) / 6;
     })},
    {"Mish", "type: 'Mish'", {kActivationInput}, Each([](double x) {
       return x * std::tanh(std::log1p(std::exp(x)));
     })},
    {"Log", "type: 'Log'", {Reals({2, 3, 5, 7}, 0.5, 4)}, Each([](double x) {
       return std::log(x);
     })},
    {"LogBase10",
     "type: 'Log' log_param { base: 10 scale: 3 shift: 7 }",
     {Reals({33})},
     Each([](double x) { return std::log10(3 * x + 7); })},
    {"PowerOfOne",
     "type: 'Power' power_param { scale: -2 shift: 0.5 }",
     {kActivationInput},
     Each([](double x) { return 0.5 - 2 * x; })},
    {"PowerOfThree",
     "type: 'Power' power_param { power: 3 }",
     {kActivationInput},
     Each([](double x) { return x * x * x; })},
    {"PowerOfAFraction",
     "type: 'Power' power_param { power: -0.5 scale: 2 shift: 5 }",
     {Reals({33})},
     Each([](double x) { return 1 / std::sqrt(2 * x + 5); })},
    {"PowerOfZero", "type: 'Power' power_param { power: 0 }", {Reals({33})}, Each([](double) {
       return 1;
     })},
    {"Sigmoid", "type: 'Sigmoid'", {kActivationInput}, Each(SigmoidOf)},
    {"Swish", "type: 'Swish' swish_param { beta: 1.5 }", {kActivationInput}, Each([](double x) {
       return x * SigmoidOf(1.5 * x);
     })},
    {"TanH", "type: 'TanH'", {kActivationInput}, Each([](double x) {
       return 1 - 2 / (std::exp(2 * x) + 1);
     })},
    {"Threshold",
     "type: 'Threshold' threshold_param { threshold: 0.5 }",
     {Given({5}, {-1, 0, 0.5, 0.75, 3})},
     Each([](double x) { return x > 0.5 ? 1 : 0; }),
     TRAIN,
     0},
    {"InPlaceChain",
     "layer { type: 'Sigmoid' bottom: 'x0' top: 'y' }"
     "layer { type: 'Power' bottom: 'y' top: 'y' power_param { power: 2 } }"
     "layer { type: 'Log' bottom: 'y' top: 'y' }",
     {kActivationInput},
     Each([](double x) { return 2 * std::log(SigmoidOf(x)); }),
     TRAIN,
     1,
     2},
    {"AfterTheBiasOfOneItem",
     "layer { type: 'InnerProduct' bottom: 'x0' top: 'y' inner_product_param { num_output: 4 } }"
     "layer { type: 'Swish' bottom: 'y' top: 'y' }",
     {Reals({1, 8})}},
    {"PReLU", "type: 'PReLU'", {kActivationInput}, PreluFormula},
    {"PReLUOfAMatrix", "type: 'PReLU'", {Reals({4, 9})}, PreluFormula},
    {"PReLUShared",
     "type: 'PReLU' prelu_param { channel_shared: true }",
     {kActivationInput},
     PreluFormula},
    {"PReLULongRows", "type: 'PReLU'", {Reals({2, 2, 4501})}, PreluFormula},
    {"PReLUInPlace", "type: 'PReLU' bottom: 'x0' top: 'x0'", {kActivationInput}, PreluFormula},
};

}  // namespace

INSTANTIATE_LAYER_TESTS(Activation, kActivationCases);

TEST(ActivationLayers, PReLUStartsWithASlopeOfAQuarter) {
  const TestNet net(
      ParseNet("layer { name: 'x' type: 'Input' top: 'x' input_param { shape { dim: [1, 2] } } }"
               "layer { name: 'prelu' type: 'PReLU' bottom: 'x' top: 'y' }"),
      Yardstick());
  EXPECT_EQ(DataOf(*net.params("prelu").front()), (Values{0.25, 0.25}));
}

TEST(ActivationLayers, RefuseBadSettings) {
  ExpectRefused({
      {"type: 'Clip'", {{3}}, "needs both min and max"},
      {"type: 'Clip' clip_param { min: 2 max: 1 }", {{3}}, "min is 2"},
      {"type: 'Exp' exp_param { base: 0 }", {{3}}, "base is 0"},
      {"type: 'Log' log_param { base: -2 }", {{3}}, "base is -2"},
      {"type: 'Log' log_param { base: 1 }", {{3}}, "base is 1"},
      {"type: 'PReLU'", {{3}}, "a channel axis"},
  });
}

}  // namespace caffe
