#include <filesystem>

#include "caffe/test/support/formulas.hpp"
#include "caffe/util/io.hpp"

namespace caffe {
namespace {

/// The sum of `term(inputs, i)` over the elements of input 0, divided by `divisor`.
Formula SummedLoss(double divisor, const std::function<double(const Tensors&, int)>& term) {
  return [=](const Tensors& in, const Tensors&) {
    return Tensors{
        {{}, {SumOver(in[0].values.size(), [&](int i) { return term(in, i); }) / divisor}}};
  };
}

double SquaredGap(const Tensors& in, int i) {
  return std::pow(in[0].values[i] - in[1].values[i], 2);
}

bool IsLabelledScore(const Tensors& in, int i) {
  const auto classes = static_cast<int>(in[0].values.size() / in[1].values.size());
  return in[1].values[i / classes] == i % classes;
}

double HingeTerm(const Tensors& in, int i) {
  return std::max(0.0, IsLabelledScore(in, i) ? 1 - in[0].values[i] : 1 + in[0].values[i]);
}

double CrossEntropyTerm(const Tensors& in, int i) {
  const double target = in[1].values[i];
  const double x = in[0].values[i];
  if (target == -1) return 0;
  return target * std::log(1 + std::exp(-x)) + (1 - target) * std::log(1 + std::exp(x));
}

Formula ContrastiveFormula(const std::function<double(double squared)>& if_different) {
  return [=](const Tensors& in, const Tensors&) {
    const int pairs = in[0].shape[0];
    const int width = in[0].shape[1];
    const double sum = SumOver(pairs, [&](int pair) {
      const double squared =
          SumOver(width, [&](int j) { return SquaredGap(in, pair * width + j); });
      return in[2].values[pair] == 1 ? squared : if_different(squared);
    });
    return Tensors{{{}, {sum / (2 * pairs)}}};
  };
}

/// For scores of three axes, with the classes in the middle. Label 1 is ignored if `ignores`.
Formula InfogainFormula(double divisor, bool ignores) {
  return [=](const Tensors& in, const Tensors&) {
    const int classes = in[0].shape[1];
    const Tensor p = Tabulate(in[0].shape, [&](const vector<int>& at) {
      return std::exp(in[0].at(at)) / SumOver(classes, [&](int k) {
               return std::exp(in[0].at({at[0], k, at[2]}));
             });
    });
    const double sum = SumOver(p.values.size(), [&](int i) {
      const vector<int> at = p.Index(i);
      const auto label = static_cast<int>(in[1].at({at[0], at[2]}));
      return ignores && label == 1 ? 0 : -in[2].at({label, at[1]}) * std::log(p.values[i]);
    });
    return Tensors{{{}, {sum / divisor}}, p};
  };
}

const Values kInfogainMatrix = {2, 0.5, 0, 0.25, 1, 0.5, 0, 1, 3};

LayerCase InfogainCase(const string& name, const string& settings, double divisor,
                       bool ignores = true) {
  return {
      name,
      "type: 'InfogainLoss' top: 'loss' top: 'p' loss_param { " + settings +
          (ignores ? " ignore_label: 1 }" : "}"),
      {Reals({2, 3, 4}), Given({2, 4}, {0, 1, 2, 2, 1, 1, 0, 2}), Given({3, 3}, kInfogainMatrix)},
      InfogainFormula(divisor, ignores),
      TRAIN,
      1};
}

LayerCase CrossEntropyCase(const string& name, const string& settings, double divisor) {
  return {name,
          "type: 'SigmoidCrossEntropyLoss' loss_param { ignore_label: -1 " + settings + " }",
          {Reals({2, 4}), Given({2, 4}, {0, 1, -1, 0.25, -1, -1, 1, 0.5})},
          SummedLoss(divisor, CrossEntropyTerm)};
}

// Far apart, so that the 1e-4 which the gradient adds to a distance does not show.
const vector<TestInput> kContrastivePairs = {Reals({9, 3}, -8, 8), Reals({9, 3}, -8, 8),
                                             Given({9}, {0, 1, 0, 0, 1, 0, 0, 0, 0})};

const vector<LayerCase> kLossCases = {
    {"Euclidean",
     "type: 'EuclideanLoss'",
     {Reals({3, 2, 5, 1}), Reals({3, 10})},
     SummedLoss(6, SquaredGap)},
    {"EuclideanOfMany",
     "type: 'EuclideanLoss'",
     {Reals({911, 9}), Reals({911, 9})},
     SummedLoss(1822, SquaredGap)},
    {"Hinge", "type: 'HingeLoss'", {Reals({7, 5}), Labels({7}, 5)}, SummedLoss(7, HingeTerm)},
    {"SquaredHinge",
     "type: 'HingeLoss' hinge_loss_param { norm: L2 }",
     {Reals({7, 3, 2, 1}), Labels({7, 1}, 6)},
     SummedLoss(7, [](const Tensors& in, int i) { return std::pow(HingeTerm(in, i), 2); })},
    {"MultinomialLogistic",
     "type: 'MultinomialLogisticLoss'",
     {Reals({7, 5}, 0.125, 1), Labels({7}, 5)},
     SummedLoss(-7, [](const Tensors& in,
                       int i) { return IsLabelledScore(in, i) ? std::log(in[0].values[i]) : 0; })},
    {"CrossEntropyFarOut",
     "type: 'SigmoidCrossEntropyLoss'",
     {Reals({3, 11}, -200, 200), Labels({3, 11}, 2)},
     SummedLoss(3, CrossEntropyTerm)},
    CrossEntropyCase("CrossEntropyByDefault", "", 2),
    CrossEntropyCase("CrossEntropyValid", "normalization: VALID", 5),
    CrossEntropyCase("CrossEntropyNormalize", "normalize: true", 5),
    CrossEntropyCase("CrossEntropyFull", "normalization: FULL normalize: false", 8),
    CrossEntropyCase("CrossEntropyNone", "normalization: NONE", 1),
    InfogainCase("Infogain", "", 8, /*ignores=*/false),
    InfogainCase("InfogainValid", "", 5),
    InfogainCase("InfogainBatchSize", "normalize: false", 2),
    InfogainCase("InfogainFull", "normalization: FULL", 8),
    {"Contrastive", "type: 'ContrastiveLoss' contrastive_loss_param { margin: 12 }",
     kContrastivePairs, ContrastiveFormula([](double squared) {
       return std::pow(std::max(12 - std::sqrt(squared), 0.0), 2);
     })},
    {"ContrastiveLegacy",
     "type: 'ContrastiveLoss' contrastive_loss_param { margin: 150 legacy_version: true }",
     kContrastivePairs,
     ContrastiveFormula([](double squared) { return std::max(150 - squared, 0.0); })},
};

}  // namespace

INSTANTIATE_LAYER_TESTS(Loss, kLossCases);

class InfogainFile : public testing::TestWithParam<TestTarget> {};

TEST_P(InfogainFile, ServesAsTheMatrix) {
  if (!GetParam().available()) GTEST_SKIP();
  string path;
  MakeTempFilename(&path);
  BlobProto stored;
  stored.mutable_shape()->add_dim(9);
  for (const double gain : kInfogainMatrix) stored.add_data(static_cast<float>(gain));
  WriteProtoToBinaryFile(stored, path);
  const string layer =
      "type: 'InfogainLoss' bottom: 'x0' bottom: 'x1' top: 'loss' infogain_loss_param { source: '" +
      path + "' }";
  TestNet net(ParseNet("layer { name: 'in' type: 'Input' top: 'x0' top: 'x1'"
                       "  input_param { shape { dim: [2, 3] } shape { dim: 2 } } }"
                       "layer { " +
                       layer + " }"),
              GetParam());
  ExpectRefused({{layer, {{2, 4}, {2}}, "holds 9 values; for 4 classes"}});
  std::filesystem::remove(path);
  ExpectRefused({{layer, {{2, 3}, {2}}, path}});

  // Equal scores: each row's sum times ln 3.
  SetData(net.blob("x1"), {0, 2});
  for (int pass = 0; pass < 3; ++pass)
    EXPECT_NEAR(net.Forward(), (2.5 + 4) / 2 * std::log(3), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(, InfogainFile,
                         testing::Values(TargetNamed("CpuFp32"), TargetNamed("CpuFp64"),
                                         TargetNamed("GpuFp32")),
                         testing::PrintToStringParamName());

TEST(LossLayers, RefuseBadShapes) {
  ExpectRefused({
      {"type: 'EuclideanLoss'", {{2, 3}, {3, 2}}, "the same number of items"},
      {"type: 'SigmoidCrossEntropyLoss'", {{2, 3}, {2}}, "of the same size"},
      {"type: 'HingeLoss'", {{2, 3}, {2, 3}}, "must be 2 labels"},
      {"type: 'MultinomialLogisticLoss'", {{2, 3}, {3}}, "must be 2 labels"},
      {"type: 'ContrastiveLoss'", {{2, 3}, {2, 4}, {2}}, "of the same size"},
      {"type: 'ContrastiveLoss'", {{2, 3}, {2, 3}, {1}}, "must be 2 labels"},
      {"type: 'InfogainLoss'", {{2, 3}, {2}}, "a third bottom"},
      {"type: 'InfogainLoss'", {{2, 3}, {3}, {3, 3}}, "must be 2 labels"},
      {"type: 'InfogainLoss'", {{2, 3}, {2}, {2, 2}}, "must be 3x3"},
  });
}

}  // namespace caffe
