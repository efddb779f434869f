#include <gmock/gmock.h>

#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// For each sample, in the order of the labels, where its scores are.
vector<vector<size_t>> ScoresBySample(const Tensor& scores, int axis) {
  map<vector<int>, vector<size_t>> by_index;
  for (size_t i = 0; i < scores.values.size(); ++i) {
    vector<int> at = scores.Index(i);
    at[axis] = 0;
    by_index[at].push_back(i);
  }
  vector<vector<size_t>> samples;
  samples.reserve(by_index.size());
  for (const auto& [index, places] : by_index) samples.push_back(places);
  return samples;
}

Tensor SoftmaxAlong(Tensor x, int axis) {
  for (const vector<size_t>& sample : ScoresBySample(x, axis)) {
    double sum = 0;
    for (const size_t i : sample) sum += std::exp(x.values[i]);
    for (const size_t i : sample) x.values[i] = std::exp(x.values[i]) / sum;
  }
  return x;
}

LayerCase SoftmaxRow(const string& name, const TestInput& input, int axis = 1) {
  return {.name = name,
          .layers = Text("type: 'Softmax' softmax_param { axis: ", axis, " }"),
          .inputs = {input},
          .formula = [=](const Tensors& x,
                         const Tensors&) { return Tensors{SoftmaxAlong(x[0], axis)}; },
          .slack = 2};
}

const vector<LayerCase> kSoftmaxCases = {
    SoftmaxRow("Rows", Reals({5, 10})),
    SoftmaxRow("ManyClasses", Reals({3, 1000})),
    SoftmaxRow("Pixels", Reals({2, 8, 3, 5})),
    SoftmaxRow("LargeScores", Reals({2, 3, 4, 5}, 120, 128), 2),
};

/// A `divisor` of 0 stands for the number of labels that are not ignored.
Formula CrossEntropyOver(double divisor = 0, int ignored = -1, bool with_probabilities = false,
                         double smoothing = 0) {
  return [=](const Tensors& inputs, const Tensors&) {
    const Tensor probabilities = SoftmaxAlong(inputs[0], 1);
    double loss = 0;
    double counted = 0;
    auto label = inputs[1].values.begin();
    for (const vector<size_t>& sample : ScoresBySample(probabilities, 1)) {
      const auto truth = static_cast<int>(*label++);
      if (truth == ignored) continue;
      loss -= (1 - smoothing) * std::log(probabilities.values[sample[truth]]);
      for (const size_t i : sample) {
        loss -= smoothing * std::log(probabilities.values[i]) / static_cast<double>(sample.size());
      }
      ++counted;
    }
    Tensors outputs = {{{}, {loss / std::max(divisor > 0 ? divisor : counted, 1.0)}}};
    if (with_probabilities) outputs.push_back(probabilities);
    return outputs;
  };
}

string SoftmaxLossWith(const string& settings) {
  return "type: 'SoftmaxWithLoss' loss_param { " + settings + " }";
}

/// A GPU's gradient of computed scores reads those, and no probabilities.
LayerCase VocabularyRow(const string& name, int words) {
  return {.name = name,
          .layers = Text("layer { type: 'InnerProduct' bottom: 'x0' top: 'scores' "
                         "  inner_product_param { axis: 2 bias_term: false num_output: ",
                         words,
                         " } }"
                         "layer { type: 'SoftmaxWithLoss' bottom: 'scores' bottom: 'x1' top: 'y' "
                         "  softmax_param { axis: 2 } loss_param { ignore_label: 1 } }"),
          .inputs = {Reals({3, 1, 1}), Given({3, 1}, {words - 1.0, 1, 0})},
          .slack = 3};
}

const vector<TestInput> kLabelledPixels = {Reals({2, 8, 5, 3}), Labels({2, 1, 5, 3}, 8)};

const vector<LayerCase> kSoftmaxLossCases = {
    {"Rows", SoftmaxLossWith(""), {Reals({7, 10}), Labels({7}, 10)}, CrossEntropyOver()},
    {"ManyClasses",
     SoftmaxLossWith(""),
     {Reals({4, 1000, 1, 1}), Labels({4}, 1000)},
     CrossEntropyOver()},
    {"ManyPixels",
     SoftmaxLossWith("ignore_label: 1"),
     {Reals({2, 3, 41, 37}), Labels({2, 41, 37}, 3)},
     CrossEntropyOver(0, 1)},
    {"OddClassesOfPixels",
     SoftmaxLossWith(""),
     {Reals({2, 21, 17, 9}), Labels({2, 17, 9}, 21)},
     CrossEntropyOver()},
    VocabularyRow("ABlockForEachRow", 2051),
    VocabularyRow("ABlockForEachRowOfPacks", 2056),
    VocabularyRow("RowsBeyondSharedMemory", 60001),
    {"Full", SoftmaxLossWith("ignore_label: 2 normalization: FULL"), kLabelledPixels,
     CrossEntropyOver(30, 2)},
    {"SmoothedRows",
     SoftmaxLossWith("label_smoothing: 0.25 ignore_label: 3"),
     {Reals({9, 70}), Labels({9}, 5)},
     CrossEntropyOver(0, 3, false, 0.25)},
    {"SmoothedPixels", SoftmaxLossWith("label_smoothing: 0.125"), kLabelledPixels,
     CrossEntropyOver(0, -1, false, 0.125)},
    {"ByBatch", SoftmaxLossWith("normalize: false"), kLabelledPixels, CrossEntropyOver(2)},
    {"AllIgnored",
     SoftmaxLossWith("ignore_label: 255"),
     {Reals({2, 3}), Given({2}, {255, 255})},
     CrossEntropyOver(0, 255)},
    {.name = "WithProbabilities",
     .layers = SoftmaxLossWith("normalization: NONE") + " top: 'loss' top: 'p'",
     .inputs = kLabelledPixels,
     .formula = CrossEntropyOver(1, -1, true),
     .differentiable_outputs = 1},
};

LayerCase AccuracyRow(const string& name, const vector<TestInput>& inputs, int top_k, int ignored,
                      bool per_class) {
  const auto formula = [=](const Tensors& x, const Tensors&) {
    const int classes = x[0].shape[1];
    Values right(classes + 1);  // The last entry is for all classes.
    Values counted(classes + 1);
    auto label = x[1].values.begin();
    for (const vector<size_t>& sample : ScoresBySample(x[0], 1)) {
      const auto truth = static_cast<int>(*label++);
      if (truth == ignored) continue;
      const auto rank = std::ranges::count_if(
          sample, [&](size_t i) { return x[0].values[i] >= x[0].values[sample[truth]]; });
      for (const int c : {truth, classes}) {
        right[c] += rank <= top_k ? 1 : 0;
        ++counted[c];
      }
    }
    for (int c = 0; c <= classes; ++c) right[c] /= std::max(counted[c], 1.0);
    Tensors outputs = {{{}, {right.back()}}};
    if (per_class) outputs.push_back({{classes}, {right.begin(), right.end() - 1}});
    return outputs;
  };
  return {.name = name,
          .layers = Text("type: 'Accuracy' top: 'y' ", per_class ? "top: 'classes'" : "",
                         " accuracy_param { top_k: ", top_k, " ignore_label: ", ignored, " }"),
          .inputs = inputs,
          .formula = formula,
          .phase = TEST,
          .differentiable_outputs = 0};
}

const vector<LayerCase> kAccuracyCases = {
    AccuracyRow("Rows", {Reals({300, 4}), Labels({300}, 4)}, 1, -1, false),
    AccuracyRow("TopFive", {Reals({40, 16}), Labels({40}, 16)}, 5, -1, false),
    AccuracyRow("PixelsByClass", kLabelledPixels, 2, 3, true),
    AccuracyRow("Ties", {Given({2, 3}, {1, 1, 0, 0, 2, 1}), Given({2}, {0, 1})}, 1, -1, true),
};

}  // namespace

INSTANTIATE_LAYER_TESTS(Softmax, kSoftmaxCases);
INSTANTIATE_LAYER_TESTS(SoftmaxWithLoss, kSoftmaxLossCases);
INSTANTIATE_LAYER_TESTS(Accuracy, kAccuracyCases);

class LabelRangeTest : public TargetTest {};

TEST_P(LabelRangeTest, ReportsALabelThatNamesNoClass) {
  for (const string type : {"SoftmaxWithLoss", "Accuracy"}) {
    TestNet net(ParseNet(R"(
        layer { type: 'Input' top: 'x' top: 'label' input_param { shape { dim: [2, 3] } shape { dim: 2 } } }
        layer { name: 'judge' bottom: 'x' bottom: 'label' top: 'y' type: ')" +
                         type + "' }"),
                GetParam());
    SetData(net.blob("label"), {1, 7});
    EXPECT_THAT(ErrorOf([&] { net.Forward(); }),
                AllOf(HasSubstr("\"judge\""), HasSubstr("label"), HasSubstr("7")));
    SetData(net.blob("label"), {1, 2});
    EXPECT_NO_THROW(net.Forward());
  }
}

INSTANTIATE_TARGET_TESTS(LabelRangeTest);

TEST(SoftmaxLayers, NameTheShapeOrSettingThatIsWrong) {
  EXPECT_THAT(SetUpError("type: 'Softmax'", {{4}}), HasSubstr("axis 1"));
  EXPECT_THAT(SetUpError("type: 'SoftmaxWithLoss'", {{4, 3}, {4, 2}}),
              HasSubstr("must be 4 labels"));
  EXPECT_THAT(SetUpError("type: 'Accuracy' accuracy_param { top_k: 5 }", {{4, 3}, {4}}),
              HasSubstr("top_k is 5"));
}

}  // namespace caffe
