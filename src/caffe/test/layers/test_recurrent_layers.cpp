#include "caffe/layers/recurrent_layer.hpp"

#include "caffe/layer_factory.hpp"
#include "caffe/test/support/formulas.hpp"

namespace caffe {
namespace {

/// sum += weights * x
void AddProduct(Values& sum, const Tensor& weights, const double* x) {
  for (int row = 0; row < weights.shape[0]; ++row) {
    sum[row] += SumOver(weights.shape[1], [&](int k) { return weights.at({row, k}) * x[k]; });
  }
}

void StepLstm(const double* gates, int width, double* h, double* c) {
  for (int j = 0; j < width; ++j) {
    c[j] =
        SigmoidOf(gates[width + j]) * c[j] + SigmoidOf(gates[j]) * std::tanh(gates[3 * width + j]);
    h[j] = SigmoidOf(gates[2 * width + j]) * std::tanh(c[j]);
  }
}

/// Walks each stream by itself. States that are not inputs start at 0.
Formula SequenceFormula(bool lstm, bool with_static = false, bool exposed = false) {
  return [=](const Tensors& in, const Tensors& params) {
    const int steps = in[0].shape[0];
    const int streams = in[0].shape[1];
    const Tensor& feedback = params[with_static ? 3 : 2];
    const int width = feedback.shape[1];
    Tensors out = {Tensor::OfShape({steps, streams, width})};
    for (int state = 0; state < (lstm ? 2 : 1); ++state) {
      out.push_back(exposed ? in[(with_static ? 3 : 2) + state]
                            : Tensor::OfShape({1, streams, width}));
    }
    for (int i = 0; i < streams * steps; ++i) {
      const int n = i / steps;
      const int t = i % steps;
      double* h = &out[1].at({0, n});
      double* c = &out.back().at({0, n});
      if (in[1].at({t, n}) == 0) {
        std::fill_n(h, width, 0);
        std::fill_n(c, width, 0);
      }
      Values sums = params[1].values;
      AddProduct(sums, params[0], &in[0].values[in[0].Offset({t, n})]);
      if (with_static) AddProduct(sums, params[2], &in[2].values[in[2].Offset({n})]);
      AddProduct(sums, feedback, h);
      if (lstm) {
        StepLstm(sums.data(), width, h, c);
        std::copy_n(h, width, &out[0].at({t, n}));
        continue;
      }
      for (int j = 0; j < width; ++j) h[j] = std::tanh(sums[j]);
      Values output = params.back().values;
      AddProduct(output, params[params.size() - 2], h);
      for (int j = 0; j < width; ++j) out[0].at({t, n, j}) = std::tanh(output[j]);
    }
    out.resize(exposed ? out.size() : 1);
    return out;
  };
}

/// The first state is the last input, if there are three, and else 0.
Tensors GruFormula(const Tensors& in, const Tensors& params) {
  const int steps = in[0].shape[0], streams = in[0].shape[1], width = params[2].shape[1];
  Tensor y = Tensor::OfShape({steps, streams, width});
  Tensor state = in.size() == 3 ? in[2] : Tensor::OfShape({1, streams, width});
  for (int i = 0; i < steps * streams; ++i) {
    const int t = i / streams, n = i % streams;
    double* h = &state.at({0, n});
    if (in[1].at({t, n}) == 0) std::fill_n(h, width, 0);
    Values of_x = params[1].values, of_h(of_x.size());
    AddProduct(of_x, params[0], &in[0].values[in[0].Offset({t, n})]);
    AddProduct(of_h, params[2], h);
    for (int j = 0; j < width; ++j) {
      const double reset = SigmoidOf(of_x[j] + of_h[j]);
      const double update = SigmoidOf(of_x[width + j] + of_h[width + j]);
      const double fresh =
          std::tanh(of_x[2 * width + j] + reset * (of_h[2 * width + j] + params[3].values[j]));
      y.at({t, n, j}) = h[j] = (1 - update) * fresh + update * h[j];
    }
  }
  return in.size() == 3 ? Tensors{y, state} : Tensors{y};
}

Tensors LstmUnitFormula(const Tensors& in, const Tensors&) {
  Tensor c = Tabulate(in[0].shape,
                      [&](const vector<int>& at) { return in[0].at(at) * in[2].values[at[1]]; });
  Tensor h = c;
  for (int n = 0; n < c.shape[1]; ++n) {
    StepLstm(&in[1].values[in[1].Offset({0, n})], c.shape[2], &h.at({0, n}), &c.at({0, n}));
  }
  return {c, h};
}

const TestInput kFreshStarts = Given({4, 3}, {0, 0, 0, 1, 1, 1, 1, 0, 1, 1, 1, 1});
const TestInput kCarriedOn = Given({2, 2}, {1, 0, 1, 1});
const TestInput kFirstState = Given({1, 2, 3}, {0.5, -0.25, 0.75, 1, -1, 0.125});

/// All streams start at the first step, and some again later.
TestInput Restarts(int steps, int streams) {
  Values flags(steps * streams);
  for (int i = streams; i < steps * streams; ++i) flags[i] = i % 7 != 0 ? 1 : 0;
  return Given({steps, streams}, flags);
}

LayerCase SequenceCase(const string& name, const string& layers, const vector<TestInput>& inputs,
                       const Formula& formula) {
  return {name, layers, inputs, formula, TRAIN, /*differentiable_outputs=*/1, /*slack=*/3};
}

const vector<LayerCase> kRecurrentCases = {
    SequenceCase("RNN", "type: 'RNN' recurrent_param { num_output: 5 }",
                 {Reals({4, 3, 7}), kFreshStarts}, SequenceFormula(false)),
    SequenceCase("RNNWithStaticInput", "type: 'RNN' recurrent_param { num_output: 5 }",
                 {Reals({4, 3, 2, 2}), kFreshStarts, Reals({3, 2, 3})},
                 SequenceFormula(false, true)),
    SequenceCase(
        "RNNExposed",
        "type: 'RNN' top: 'y' top: 'h' recurrent_param { num_output: 3 expose_hidden: true }",
        {Reals({2, 2, 5}), kCarriedOn, kFirstState}, SequenceFormula(false, false, true)),
    SequenceCase(
        "RNNBeforeAnInPlaceLayer",
        "layer { type: 'RNN' bottom: 'x0' bottom: 'x1' top: 'y' recurrent_param { num_output: 5 } }"
        "layer { type: 'Exp' bottom: 'y' top: 'y' }",
        {Reals({4, 3, 7}), kFreshStarts}, {}),
    SequenceCase("GRU", "type: 'GRU' recurrent_param { num_output: 5 }",
                 {Reals({4, 3, 7}), kFreshStarts}, GruFormula),
    SequenceCase(
        "GRUExposed",
        "type: 'GRU' top: 'y' top: 'h' recurrent_param { num_output: 3 expose_hidden: true }",
        {Reals({2, 2, 5}), kCarriedOn, kFirstState}, GruFormula),
    SequenceCase("LSTM", "type: 'LSTM' recurrent_param { num_output: 5 }",
                 {Reals({4, 3, 7}), kFreshStarts}, SequenceFormula(true)),
    SequenceCase("LSTMOfOneStep", "type: 'LSTM' recurrent_param { num_output: 8 }",
                 {Reals({1, 2}), Given({1, 2}, {0, 0})}, SequenceFormula(true)),
    SequenceCase("LSTMExposedWithStaticInput",
                 "type: 'LSTM' top: 'y' top: 'h' top: 'c' recurrent_param { num_output: 3 "
                 "expose_hidden: true }",
                 {Reals({2, 2, 5}), kCarriedOn, Reals({2, 4}), kFirstState,
                  Given({1, 2, 3}, {2, 1, -1, 0.5, 0, 3})},
                 SequenceFormula(true, true, true)),
    SequenceCase("LSTMOfSeveralBlocks", "type: 'LSTM' recurrent_param { num_output: 42 }",
                 {Reals({6, 19, 3}), Restarts(6, 19)}, SequenceFormula(true)),
    SequenceCase("RNNOfSeveralBlocks", "type: 'RNN' recurrent_param { num_output: 72 }",
                 {Reals({5, 9, 3}), Restarts(5, 9)}, SequenceFormula(false)),
    SequenceCase("LSTMForgetsStatesThatAreNotFinite",
                 "type: 'LSTM' top: 'y' top: 'h' top: 'c' recurrent_param { num_output: 2 "
                 "expose_hidden: true }",
                 {Reals({2, 2, 5}), kCarriedOn, Given({1, 2, 2}, {0.5, -3, NAN, 1}),
                  Given({1, 2, 2}, {2, 1, -1, INFINITY})},
                 SequenceFormula(true, false, true)),
    SequenceCase("LSTMWithFractionalFlags", "type: 'LSTM' recurrent_param { num_output: 4 }",
                 {Reals({3, 2, 3}), Given({3, 2}, {0, 0, 0.5, 1, 2, -0.25})}, {}),
    {.name = "LSTMsAreOneOpEach",
     .layers = "layer { type: 'LSTM' bottom: 'x0' bottom: 'x1' top: 'a' "
               "  recurrent_param { num_output: 6 } }"
               "layer { type: 'LSTM' bottom: 'a' bottom: 'x1' top: 'y' "
               "  recurrent_param { num_output: 4 } }",
     .inputs = {Reals({4, 3, 7}), kFreshStarts},
     .slack = 3,
     .lean_steps = {{"Recurrence", 2}, {"RecurrenceGrad", 2}, {"InnerProductWeightGrad", 4}}},
    {"LSTMUnit",
     "type: 'LSTMUnit' top: 'c' top: 'h'",
     {Reals({1, 3, 5}), Reals({1, 3, 20}), Given({1, 3}, {1, 0, 0.5})},
     LstmUnitFormula},
};

/// One stream of an RNN or LSTM, whose weights are the same in every instance.
class OneStream {
 public:
  OneStream(const string& type, const TestTarget& target)
      : net_(ParseNet("force_backward: true layer { name: 'in' type: 'Input' top: 'x' top: 'flags'"
                      "  input_param { shape { dim: [1, 1] } } }"
                      "layer { name: 'walk' type: '" +
                      type +
                      "' bottom: 'x' bottom: 'flags' top: 'y' recurrent_param { num_output: 3 } }"),
             target) {
    std::mt19937 random(1);
    for (BlobBase* param : net_.params("walk"))
      SetData(*param, ExactValues(param->count(), -1, 1, random));
  }

  /// Goes on with the sequence, and returns the output of the last step.
  Values Feed(const Values& x) {
    for (const char* name : {"x", "flags"})
      net_.blob(name).Reshape({static_cast<int>(x.size()), 1});
    SetData(net_.blob("x"), x);
    SetData(net_.blob("flags"), Values(x.size(), 1));
    net_.Forward();
    const Values y = DataOf(net_.blob("y"));
    return {y.end() - 3, y.end()};
  }

  /// The gradient of the last input.
  Values LastGradient() {
    SetDiff(net_.blob("y"), Values(net_.blob("y").count(), 1));
    net_.Backward();
    return {DiffOf(net_.blob("x")).back()};
  }

  void Reset() {
    net_.With([]<typename Dtype>(Net<Dtype>& net) {
      dynamic_cast<RecurrentLayer<Dtype>&>(*net.layer_by_name("walk")).Reset();
    });
  }

 private:
  TestNet net_;
};

/// The top of one pass over random values, and then the gradients of the input and the weights.
vector<Values> LargeSequenceResults(const string& type, int width, int streams,
                                    const TestTarget& target) {
  constexpr int kSteps = 7;
  TestNet net(ParseNet(Text("force_backward: true layer { type: 'Input' top: 'x' top: 'flags' "
                            "input_param { shape { dim: [",
                            kSteps, ", ", streams,
                            "] } } }"
                            "layer { name: 'walk' bottom: 'x' bottom: 'flags' top: 'y' type: '",
                            type, "' recurrent_param { num_output: ", width, " } }")),
              target);
  std::mt19937 random(1);
  for (BlobBase* param : net.params("walk")) {
    const double bound = 2 / std::sqrt(param->count(1));
    SetData(*param, ExactValues(param->count(), -bound, bound, random));
  }
  SetData(net.blob("x"), ExactValues(kSteps * streams, -1, 1, random));
  SetData(net.blob("flags"), Restarts(kSteps, streams).draw(kSteps * streams, random));
  net.Forward();
  SetDiff(net.blob("y"), ExactValues(net.blob("y").count(), -1, 1, random));
  net.Backward();
  return {DataOf(net.blob("y")), DiffOf(net.blob("x")), DiffOf(*net.params("walk")[2])};
}

class RecurrentState : public testing::TestWithParam<TestTarget> {};

}  // namespace

INSTANTIATE_LAYER_TESTS(Recurrent, kRecurrentCases);

TEST_P(RecurrentState, CarriesOverBetweenPassesUntilReset) {
  if (!GetParam().available()) GTEST_SKIP();
  for (const char* type : {"RNN", "LSTM"}) {
    OneStream whole(type, Yardstick());
    const Values expected = whole.Feed({1, -1, 0.5, 2, -0.5, 0.25});
    const Values gradient = whole.LastGradient();

    OneStream pieces(type, GetParam());
    for (int round = 0; round < 3; ++round) {
      pieces.Feed({1, -1, 0.5});
      pieces.LastGradient();
      pieces.Feed({2});
      pieces.Feed({-0.5});
      EXPECT_TRUE(AllClose(pieces.Feed({0.25}), expected, 1e-5)) << type << ", round " << round;
      EXPECT_TRUE(AllClose(pieces.LastGradient(), gradient, 1e-4)) << type << ", round " << round;
      pieces.Reset();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RecurrentState,
                         testing::Values(TargetNamed("CpuFp32"), TargetNamed("CpuFp64"),
                                         TargetNamed("GpuFp32")),
                         testing::PrintToStringParamName());

TEST(RecurrentLayers, EveryTilingOfThePersistentKernelAgreesWithFp32) {
  if (!TargetNamed("GpuBf16").available()) GTEST_SKIP();
  // Without timing, the sizes alone decide which kernel runs.
  const KernelPolicy policy = Caffe::kernel_policy();
  Caffe::set_kernel_policy({.deterministic = true});
  const std::tuple<string, int, int> sizes[] = {
      {"LSTM", 100, 512}, {"LSTM", 256, 1},   {"LSTM", 512, 64},   {"LSTM", 512, 128},
      {"LSTM", 512, 300}, {"LSTM", 1000, 30}, {"LSTM", 1024, 100}, {"LSTM", 1024, 200},
      {"RNN", 512, 128},  {"RNN", 2000, 20},  {"LSTM", 511, 100}};
  for (const auto& [type, width, streams] : sizes) {
    const vector<Values> expected =
        LargeSequenceResults(type, width, streams, TargetNamed("GpuFp32"));
    for (const TestTarget& target : {TargetNamed("GpuBf16"), TargetNamed("GpuFp16")}) {
      const vector<Values> actual = LargeSequenceResults(type, width, streams, target);
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(AllClose(actual[i], expected[i], 3 * target.tolerance))
            << type << " of " << width << " units, " << streams << " streams, " << target
            << ", result " << i;
      }
    }
  }
  Caffe::set_kernel_policy(policy);
}

// The first backward pass of a layer that is called by itself has to repeat the forward pass.
TEST(RecurrentLayers, ALoneLayerGoesBackwardFromTheStatesThatItStartedFrom) {
  const auto layer = LayerRegistry<float>::CreateLayer(
      ParseNet(
          "layer { type: 'LSTM' recurrent_param { num_output: 2 weight_filler { value: 1 } } }")
          .layer(0));
  Blob<float> x(vector<int>{1, 1}), flags(vector<int>{1, 1}), y;
  SetData(x, {0.5});
  SetData(flags, {1});
  layer->SetUp({&x, &flags}, {&y});
  const auto gradient_from_zeros = [&] {
    dynamic_cast<RecurrentLayer<float>&>(*layer).Reset();
    layer->Forward({&x, &flags}, {&y});
    SetDiff(y, {1, 0});
    layer->Backward({&y}, {true, false}, {&x, &flags});
    return DiffOf(x);
  };
  const auto h_of = [](double sum) {
    return SigmoidOf(sum) * std::tanh(SigmoidOf(sum) * std::tanh(sum));
  };
  for (int round = 0; round < 2; ++round)
    EXPECT_TRUE(AllClose(gradient_from_zeros(), {(h_of(0.5001) - h_of(0.4999)) / 2e-4}, 1e-4));
}

TEST(RecurrentLayers, RefuseBadShapes) {
  const string lstm = "type: 'LSTM' recurrent_param { num_output: 2 }";
  ExpectRefused({
      {"type: 'LSTM'", {{4, 3, 5}, {4, 3}}, "num_output is 0"},
      {lstm, {{4}, {4}}, "steps x streams"},
      {lstm, {{4, 3, 5}, {3, 4}}, "the continuation flags must be 4x3"},
      {lstm, {{4, 3, 5}, {4, 3}, {4, 5}}, "each of the 3 streams"},
      {"type: 'RNN' top: 'y' top: 'h' recurrent_param { num_output: 2 expose_hidden: true }",
       {{4, 3, 5}, {4, 3}, {3, 2}},
       "a state must be 1x3x2"},
      {"type: 'LSTMUnit' top: 'c' top: 'h'", {{3, 2}, {3, 8}, {3}}, "1 x streams x units"},
      {"type: 'LSTMUnit' top: 'c' top: 'h'", {{1, 3, 2}, {1, 3, 6}, {1, 3}}, "must be 1x3x8"},
  });
}

}  // namespace caffe
