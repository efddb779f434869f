// Chains of layers that must run as one kernel, and still give the results of the layers apart.
#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

/// Writes layers, each of which reads what the one before it wrote.
class Chain {
 public:
  explicit Chain(bool in_place) : in_place_(in_place) {}

  Chain& Conv(int outputs, const string& more = "kernel_size: 3 pad: 1") {
    return Add(
        Text("type: 'Convolution' convolution_param { num_output: ", outputs, " ", more, " }"),
        false);
  }
  Chain& Dense(int outputs) {
    return Add(Text("type: 'InnerProduct' inner_product_param { num_output: ", outputs, " }"),
               false);
  }
  Chain& Norm() {
    return Add("type: 'BatchNorm'", in_place_)
        .Add("type: 'Scale' scale_param { bias_term: true }", in_place_);
  }
  Chain& Plus(const string& other) { return Add("type: 'Eltwise' bottom: '" + other + "'", false); }
  Chain& Relu() { return Add("type: 'ReLU'", in_place_); }
  Chain& Add(const string& layer, bool in_place) {
    const string top = in_place ? last_ : Text("b", ++blobs_);
    text_ +=
        Text("layer { bottom: '", std::exchange(last_, top), "' top: '", top, "' ", layer, " }\n");
    return *this;
  }

  const string& text() const { return text_; }
  const string& last() const { return last_; }

 private:
  bool in_place_;
  string text_;
  string last_ = "x0";
  int blobs_ = 0;
};

Chain InPlace() { return Chain(true); }
Chain Apart() { return Chain(false); }

StepCounts Only(const string& step, int times = 1) {
  StepCounts counts = {{"ReLU", 0}, {"ReLUGrad", 0}, {"Sum", 0}};
  counts[step] = times;
  if (step == "Normalize") counts["NormalizeGrad"] = times;
  return counts;
}

/// A chain whose inner blobs are all overwritten, so that it fuses whether the net is lean or not.
LayerCase AlwaysFused(const string& name, const Chain& chain, const vector<TestInput>& inputs,
                      const StepCounts& steps, Phase phase = TRAIN) {
  return {.name = name,
          .layers = chain.text(),
          .inputs = inputs,
          .phase = phase,
          .steps = steps,
          .lean_steps = steps};
}

LayerCase FusedIfLean(const string& name, const Chain& chain, const vector<TestInput>& inputs,
                      const StepCounts& steps, Phase phase = TRAIN) {
  return {
      .name = name, .layers = chain.text(), .inputs = inputs, .phase = phase, .lean_steps = steps};
}

/// A residual block after a Normalize, whose two gradients must be added as they are read. Once
/// fused, the first ReLU sees no rounded value, so rounding moves none across its kink.
LayerCase ResidualStack(const string& name, const vector<int>& shape, bool two_blocks) {
  // Work in place on the input must be stored there, so no sum could join it.
  Chain chain = (two_blocks ? Apart() : InPlace()).Norm();
  if (two_blocks) chain.Plus("x1");
  const string shortcut = chain.Relu().last();
  chain.Conv(shape[1], "kernel_size: 3 pad: 1 bias_term: false").Norm().Plus(shortcut).Relu();
  LayerCase row =
      FusedIfLean(name, chain, vector(two_blocks ? 2 : 1, Reals(shape)), Only("Normalize", 2));
  row.slack = 2;
  row.only_lean = two_blocks;
  return row;
}

/// Without a backward pass, stored statistics and scales go into the weights.
LayerCase Folded(const string& name, const Chain& chain, const vector<TestInput>& inputs,
                 bool only_lean = false) {
  const StepCounts steps = {{"Normalize", 0}, {"ReLU", 0}};
  LayerCase row = (only_lean ? FusedIfLean : AlwaysFused)(name, chain, inputs, steps, TEST);
  row.differentiable_outputs = 0;
  return row;
}

const vector<LayerCase> kFusionCases = {
    Folded("FoldedNorm", InPlace().Conv(5).Norm(), {Reals({2, 3, 5, 7})}),
    Folded("FoldedNormRelu", InPlace().Conv(24, "kernel_size: 1 bias_term: false").Norm().Relu(),
           {Reals({2, 16, 7, 6})}),
    Folded("FoldedDepthwise", InPlace().Conv(16, "kernel_size: 3 group: 16").Norm().Relu(),
           {Reals({2, 16, 9, 8})}),
    Folded("FoldedDense", InPlace().Dense(11).Norm().Relu(), {Reals({5, 24})}),
    Folded("FoldedResidual", Apart().Conv(16).Norm().Plus("x1").Relu(),
           vector(2, Reals({2, 16, 4, 3})), true),
    AlwaysFused("ConvRelu", InPlace().Conv(24).Relu(), {Reals({2, 16, 7, 6})}, Only("Convolution")),
    AlwaysFused("OddConvRelu", InPlace().Conv(5).Relu(), {Reals({2, 3, 5, 7})},
                Only("Convolution")),
    AlwaysFused("StemRelu", InPlace().Conv(64, "kernel_size: 7 stride: 2 pad: 3").Relu(),
                {Reals({2, 3, 30, 32})}, Only("Convolution")),
    AlwaysFused("DepthwiseRelu", InPlace().Conv(16, "kernel_size: 3 pad: 1 group: 16").Relu(),
                {Reals({2, 16, 9, 8})}, Only("Convolution")),
    AlwaysFused("ConvWithoutBiasRelu", InPlace().Conv(8, "kernel_size: 1 bias_term: false").Relu(),
                {Reals({3, 8, 33, 31})}, {{"Convolution", 1}, {"ReLU", 0}}),
    FusedIfLean("ConvReluApart", Apart().Conv(16).Relu(), {Reals({2, 8, 5, 5})},
                Only("Convolution")),
    AlwaysFused("DenseRelu", InPlace().Dense(64).Relu(), {Reals({16, 24})}, Only("InnerProduct")),
    AlwaysFused("OddDenseRelu", InPlace().Dense(11).Relu(), {Reals({5, 3, 2, 3})},
                Only("InnerProduct")),
    AlwaysFused("Norm", InPlace().Norm(), {Reals({3, 16, 5, 4})}, Only("Normalize")),
    AlwaysFused("NormRelu", InPlace().Norm().Relu(), {Reals({4, 64, 19, 17})}, Only("Normalize")),
    AlwaysFused("OddNormRelu", InPlace().Norm().Relu(), {Reals({3, 5, 3, 7})}, Only("Normalize")),
    AlwaysFused("RowsNormRelu", InPlace().Norm().Relu(), {Reals({21, 24})}, Only("Normalize")),
    AlwaysFused("StoredNormRelu", InPlace().Norm().Relu(), {Reals({2, 24, 5, 3})},
                Only("Normalize"), TEST),
    FusedIfLean("NormReluApart", Apart().Norm().Relu(), {Reals({2, 8, 5, 3})}, Only("Normalize")),
    FusedIfLean("NormSum", Apart().Norm().Plus("x1"), vector(2, Reals({2, 16, 3, 5})),
                Only("Normalize")),
    FusedIfLean("NormSumRelu", Apart().Norm().Plus("x1").Relu(), vector(2, Reals({3, 264, 5, 3})),
                Only("Normalize")),
    FusedIfLean("OddNormSumRelu", Apart().Norm().Plus("x1").Relu(), vector(2, Reals({3, 7, 5, 3})),
                Only("Normalize")),
    FusedIfLean("StoredNormSumRelu", Apart().Norm().Plus("x1").Relu(),
                vector(2, Reals({2, 16, 4, 3})), Only("Normalize"), TEST),
    AlwaysFused("SumRelu", InPlace().Plus("x1").Relu(), vector(2, Reals({2, 24, 3, 5})),
                {{"ReLU", 0}}),
    {.name = "ConvNormRelu",
     .layers = InPlace().Conv(16).Norm().Relu().text(),
     .inputs = {Reals({3, 8, 6, 7})},
     .slack = 2,
     .steps = Only("Normalize"),
     .lean_steps = Only("Normalize")},
    ResidualStack("ResidualStack", {3, 16, 7, 6}, true),
    ResidualStack("ResidualBlock", {2, 24, 5, 6}, false),
    ResidualStack("LargeResidualStack", {4, 8, 33, 35}, true),
    ResidualStack("OddResidualStack", {3, 5, 4, 5}, true),
};

const vector<LayerCase> kRectifierCases = {
    {"Plain", "type: 'ReLU'", {Reals({2, 24, 5, 7})}, Each([](double x) {
       return std::max(x, 0.0);
     })},
    {"LeakyInPlace",
     "type: 'ReLU' top: 'x0' relu_param { negative_slope: -0.25 }",
     {Reals({2, 3, 5, 7})},
     Each([](double x) { return x > 0 ? x : -x / 4; })},
};

}  // namespace

INSTANTIATE_LAYER_TESTS(Fusion, kFusionCases);
INSTANTIATE_LAYER_TESTS(Rectifier, kRectifierCases);

class RewriteTest : public TargetTest {
 protected:
  static string WithInput(const Chain& chain) {
    return "layer { type: 'Input' top: 'x0' input_param { shape { dim: [2, 8, 9, 8] } } }" +
           chain.text();
  }
  static vector<BlobBase*> ParamsOf(const TestNet& net) {
    return net.With([](auto& each) {
      return vector<BlobBase*>(each.learnable_params().begin(), each.learnable_params().end());
    });
  }
};

TEST_P(RewriteTest, FoldedWeightsFollowEachParameter) {
  const NetParameter param = ParseNet(WithInput(InPlace().Conv(8).Norm()), TEST);
  TestNet net(param, GetParam());
  TestNet yardstick(param, Yardstick());
  std::mt19937 random(1);
  const auto draw = [&](BlobBase& ours, BlobBase& theirs) {
    const Values values = ExactValues(ours.count(), 0.25, 2, random);
    SetData(ours, values);
    SetData(theirs, values);
  };
  draw(net.blob("x0"), yardstick.blob("x0"));
  const size_t count = ParamsOf(net).size();
  for (size_t turn = 0; turn < 2 * count; ++turn) {
    draw(*ParamsOf(net)[turn % count], *ParamsOf(yardstick)[turn % count]);
    net.Forward();
    yardstick.Forward();
    EXPECT_TRUE(
        AllClose(DataOf(net.blob("b1")), DataOf(yardstick.blob("b1")), GetParam().tolerance))
        << "turn " << turn;
  }
}

// Small whole numbers are exact in every precision, so rounding moves no kink and breaks no tie.
TEST_P(RewriteTest, BiasGradientIsTakenAboveAMaxPool) {
  const Chain chain =
      InPlace()
          .Conv(16, "kernel_size: 1")
          .Relu()
          .Add("type: 'Pooling' pooling_param { pool: MAX kernel_size: 3 stride: 2 }", false);
  const NetParameter param = ParseNet("force_backward: true " + WithInput(chain));
  const auto gradients = [&](TestNet&& net) {
    std::mt19937 random(1);
    const auto whole = [&](const BlobBase& blob) {
      Values values(blob.count());
      for (double& value : values) value = static_cast<int>(random() % 5) - 2;
      return values;
    };
    for (BlobBase* blob : {&net.blob("x0"), ParamsOf(net)[0], ParamsOf(net)[1]})
      SetData(*blob, whole(*blob));
    SetDiff(net.blob("b2"), whole(net.blob("b2")));
    net.Forward();
    net.Backward();
    const vector<string> steps = net.StepNames();
    if (!net.target().reference) {
      EXPECT_TRUE(std::ranges::find(steps, "BiasGrad") < std::ranges::find(steps, "MaxPoolGrad"));
    }
    return vector{DiffOf(net.blob("x0")), DiffOf(net.blob("b1")), DiffOf(*ParamsOf(net)[0]),
                  DiffOf(*ParamsOf(net)[1])};
  };
  const vector<Values> actual = gradients(TestNet(param, GetParam()));
  const vector<Values> expected = gradients(TestNet(param, Yardstick()));
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(AllClose(actual[i], expected[i], GetParam().tolerance)) << "gradient " << i;
  }
}

INSTANTIATE_TARGET_TESTS(RewriteTest);

}  // namespace caffe
