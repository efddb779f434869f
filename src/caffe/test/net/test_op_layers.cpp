// Layers that are written through the installed interface, as a plugin's are.
#include <gmock/gmock.h>

#include "caffe/compiler/passes/rewrites.hpp"
#include "caffe/lowering.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

void LowerSampleMish(Lowering& layer) {
  const Expr x = layer.Bottom();
  layer.SetTop(0, x * Tanh(Softplus(x)));
}
REGISTER_OP_LAYER(SampleMish, LowerSampleMish);

void LowerSampleGate(Lowering& layer) {
  const Expr x = layer.Bottom(), gate = Sigmoid(layer.Bottom(1));
  const Expr gain = layer.Parameter(ConstantFill(1));
  const Expr shift = layer.Parameter(ConstantFill(0), /*channel_shared=*/true);
  layer.SetTop(0, x * gate * gain);
  layer.SetTop(1, x * (1 - gate) + shift);
}
REGISTER_OP_LAYER(SampleGate, LowerSampleGate);

Tensors SampleGateFormula(const Tensors& in, const Tensors& params) {
  Tensors tops = {in[0], in[0]};
  for (size_t i = 0; i < in[0].values.size(); ++i) {
    const vector<int> at = in[0].Index(i);
    const double gate = 1 / (1 + std::exp(-in[1].at({at[0], at[1]})));
    tops[0].values[i] *= gate * params[0].values[at[1]];
    tops[1].values[i] = in[0].values[i] * (1 - gate) + params[1].values[0];
  }
  return tops;
}

const vector<LayerCase> kOpLayerCases = {
    {.name = "Mish",
     .layers = "type: 'SampleMish'",
     .inputs = {Reals({2, 6, 5, 7})},
     .formula = Each([](double x) { return x * std::tanh(std::log1p(std::exp(x))); }),
     .slack = 2},
    {.name = "TwoTops",
     .layers = "type: 'SampleGate' top: 'y' top: 'z'",
     .inputs = {Reals({3, 6, 5, 7}), Reals({3, 6})},
     .formula = SampleGateFormula,
     .slack = 2},
};

/// A convolution and an activation of that type, after a lean pass.
TestNet ActivatedConvolution(const string& type, const TestTarget& target) {
  const string text = R"(input: 'x' input_shape { dim: [4, 32, 12, 12] }
      layer { type: 'Convolution' bottom: 'x' top: 'a'
              convolution_param { num_output: 64 kernel_size: 3 pad: 1 } }
      layer { bottom: 'a' top: 'y' type: ')";
  TestNet net(ParseNet(text + type + "' }", TEST), target);
  net.With([](auto& each) { each.set_lean(true); });
  net.Forward();
  return net;
}

}  // namespace

INSTANTIATE_LAYER_TESTS(OpLayer, kOpLayerCases);

class OpLayerFusion : public TargetTest {};

TEST_P(OpLayerFusion, IsThatOfABuiltinLayer) {
  const TestNet net = ActivatedConvolution("SampleMish", GetParam());
  EXPECT_EQ(net.StepNames(), ActivatedConvolution("ELU", GetParam()).StepNames());
  const core::Target target = net.With([](auto& each) { return each.executor().target(); });
  const bool fuses = core::Rewrites::For(target).epilogue_regions;
  EXPECT_THAT(net.StepNames(), testing::Contains(fuses ? "FusedProduct" : "Region"));
}

INSTANTIATE_TARGET_TESTS(OpLayerFusion);

TEST(OpLayerBlobs, AreThoseThatItsFunctionUses) {
  using testing::HasSubstr;
  EXPECT_THAT(SetUpError("type: 'SampleMish'", {{2}, {2}}),
              HasSubstr("(SampleMish): it has 2 bottoms, but reads only 1"));
  EXPECT_THAT(SetUpError("type: 'SampleMish' top: 'y' top: 'z'", {{2}}),
              HasSubstr("it has 2 tops, but computes only 1"));
  EXPECT_THAT(SetUpError("type: 'SampleMish'", {}), HasSubstr("0 bottoms, but needs at least 1"));
  EXPECT_THAT(SetUpError("type: 'SampleGate'", {{2}}), HasSubstr("bottoms, but needs at least 2"));
  EXPECT_THAT(SetUpError("type: 'SampleGate'", {{2}, {2}}),
              HasSubstr("tops, but needs at least 2"));
}

}  // namespace caffe
