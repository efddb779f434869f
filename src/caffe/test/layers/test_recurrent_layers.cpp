#include "caffe/layers/recurrent_layer.hpp"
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
