#include <gmock/gmock.h>

#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

using testing::HasSubstr;

size_t ChannelOfElement(const Tensor& x, size_t i) {
  return x.shape.size() < 2 ? 0 : i / x.Offset({0, 1}) % x.shape[1];
}

Formula StandardizeBy(bool stored_statistics, double eps = 1e-5) {
  return [=](const Tensors& inputs, const Tensors& params) {
    Tensor y = inputs[0];
    Values sums = params[0].values;
    Values squares = params[1].values;
    double weight = params[2].values[0];
    if (!stored_statistics) {
      sums = squares = Values(sums.size());
      weight = static_cast<double>(y.values.size()) / static_cast<double>(sums.size());
      for (size_t i = 0; i < y.values.size(); ++i) {
        sums[ChannelOfElement(y, i)] += y.values[i];
        squares[ChannelOfElement(y, i)] += y.values[i] * y.values[i];
      }
      for (size_t c = 0; c < sums.size(); ++c) squares[c] -= sums[c] * sums[c] / weight;
    }
    for (size_t i = 0; i < y.values.size(); ++i) {
      const size_t c = ChannelOfElement(y, i);
      y.values[i] = (y.values[i] - sums[c] / weight) / std::sqrt(squares[c] / weight + eps);
    }
    return Tensors{y};
  };
}

LayerCase BatchNormRow(const string& name, const vector<int>& input, Phase phase = TRAIN) {
  return {name, "type: 'BatchNorm'", {Reals(input, -1, 2)}, StandardizeBy(phase == TEST), phase};
}

const vector<LayerCase> kBatchNormCases = {
    BatchNormRow("OddSizes", {3, 5, 3, 7}),
    BatchNormRow("Aligned", {2, 24, 5, 6}),
    BatchNormRow("ManyChannels", {3, 264, 3, 3}),
    BatchNormRow("ManyPixels", {5, 8, 61, 59}),
    BatchNormRow("Rows", {19, 16}),
    BatchNormRow("OneAxis", {23}),
    BatchNormRow("Stored", {2, 16, 4, 5}, TEST),
    BatchNormRow("StoredOddSizes", {2, 3, 5}, TEST),
    {"FarFromZero", "type: 'BatchNorm'", {Reals({4, 8, 9, 9}, 26, 32)}, StandardizeBy(false)},
    {"InPlace",
     "type: 'BatchNorm' top: 'x0' batch_norm_param { eps: 0.25 use_global_stats: false }",
     {Reals({2, 64, 3, 4})},
     StandardizeBy(false, 0.25),
     TEST},
};

/// Operands are numbered through the inputs and then the parameters; -1 stands for none.
Formula BroadcastFrom(int axis, int scale, int bias) {
  return [=](Tensors operands, const Tensors& params) {
    operands.insert(operands.end(), params.begin(), params.end());
    Tensor y = operands[0];
    for (size_t i = 0; i < y.values.size(); ++i) {
      vector<int> at = y.Index(i);
      at.erase(at.begin(), at.begin() + axis);
      if (scale >= 0) y.values[i] *= operands[scale].at(at);
      if (bias >= 0) y.values[i] += operands[bias].at(at);
    }
    return Tensors{y};
  };
}

const vector<LayerCase> kScaleCases = {
    {"Channels",
     "type: 'Scale' scale_param { bias_term: true }",
     {Reals({2, 16, 5, 3})},
     BroadcastFrom(1, 1, 2)},
    {"OddChannelsInPlace",
     "type: 'Scale' top: 'x0'",
     {Reals({1, 7, 3, 5})},
     BroadcastFrom(1, 1, -1)},
    {"ChannelsFromBottom",
     "type: 'Scale' scale_param { bias_term: true }",
     {Reals({2, 8, 3, 3}), Reals({8})},
     BroadcastFrom(1, 1, 2)},
    {"Gate",
     "type: 'Scale' scale_param { axis: 0 }",
     {Reals({3, 24, 7, 5}), Reals({3, 24})},
     BroadcastFrom(0, 1, -1)},
    {"LastAxes",
     "type: 'Scale' scale_param { axis: -2 num_axes: -1 bias_term: true }",
     {Reals({2, 3, 4, 5})},
     BroadcastFrom(2, 1, 2)},
    {"Scalar",
     "type: 'Scale' scale_param { num_axes: 0 }",
     {Reals({2, 3, 4})},
     BroadcastFrom(0, 1, -1)},
};

const vector<LayerCase> kBiasCases = {
    {"Channels", "type: 'Bias'", {Reals({2, 8, 3, 5})}, BroadcastFrom(1, -1, 1)},
    {"FromBottom", "type: 'Bias'", {Reals({2, 3, 4, 5}), Reals({3, 4})}, BroadcastFrom(1, -1, 1)},
};

/// `axes` are those along which the window extends.
Formula DivideByNeighbours(const vector<int>& axes, int size, double alpha, double beta, double k) {
  return [=](const Tensors& inputs, const Tensors&) {
    const Tensor& x = inputs[0];
    const Tensor window = Tensor::OfShape(vector<int>(axes.size(), size));
    Tensor y = x;
    for (size_t i = 0; i < x.values.size(); ++i) {
      double squares = 0;
      for (size_t j = 0; j < window.values.size(); ++j) {
        vector<int> at = x.Index(i);
        bool inside = true;
        for (size_t a = 0; a < axes.size(); ++a) {
          at[axes[a]] += window.Index(j)[a] - size / 2;
          inside = inside && at[axes[a]] >= 0 && at[axes[a]] < x.shape[axes[a]];
        }
        if (inside) squares += std::pow(x.at(at), 2);
      }
      y.values[i] /=
          std::pow(k + alpha * squares / static_cast<double>(window.values.size()), beta);
    }
    return Tensors{y};
  };
}

const vector<LayerCase> kLrnCases = {
    {"Default", "type: 'LRN'", {Reals({2, 24, 5, 3})}, DivideByNeighbours({1}, 5, 1, 0.75, 1)},
    {"ManyChannels",
     "type: 'LRN' lrn_param { alpha: 0.5 k: 2 }",
     {Reals({2, 264, 3, 3})},
     DivideByNeighbours({1}, 5, 0.5, 0.75, 2)},
    {"Narrow",
     "type: 'LRN' lrn_param { local_size: 3 beta: 0.4 }",
     {Reals({2, 8, 9, 7})},
     DivideByNeighbours({1}, 3, 1, 0.4, 1)},
    {"WiderThanTheChannels",
     "type: 'LRN' lrn_param { local_size: 11 alpha: 3 }",
     {Reals({2, 5, 3, 3})},
     DivideByNeighbours({1}, 11, 3, 0.75, 1)},
    {.name = "WithinChannel",
     .layers = "type: 'LRN' lrn_param { local_size: 3 k: 7 norm_region: WITHIN_CHANNEL }",
     .inputs = {Reals({2, 8, 5, 4})},
     .formula = DivideByNeighbours({2, 3}, 3, 1, 0.75, 1),
     .slack = 2},
};

}  // namespace

INSTANTIATE_LAYER_TESTS(BatchNorm, kBatchNormCases);
INSTANTIATE_LAYER_TESTS(Scale, kScaleCases);
INSTANTIATE_LAYER_TESTS(Bias, kBiasCases);
INSTANTIATE_LAYER_TESTS(Lrn, kLrnCases);

TEST(BatchNormLayer, StoresDecayedSumsThatNoSolverChanges) {
  TestNet net(ParseNet(R"(
      layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [3, 1] } } }
      layer { name: 'bn' type: 'BatchNorm' bottom: 'x' top: 'y' param { lr_mult: 1 }
              batch_norm_param { moving_average_fraction: 0.5 } })"),
              TargetNamed("CpuFp32"));
  SetData(net.blob("x"), {1, 2, 6});  // The mean is 3, and the unbiased variance 7.
  net.Forward();
  net.Forward();
  const vector<BlobBase*> sums = net.params("bn");
  EXPECT_TRUE(AllClose({DataOf(*sums[0])[0], DataOf(*sums[1])[0], DataOf(*sums[2])[0]},
                       {4.5, 10.5, 1.5}, 1e-6));
  EXPECT_EQ(net.With([](auto& each) { return each.params_lr(); }), vector<float>(3, 0));
}

TEST(ScaleLayer, StartsAsTheIdentity) {
  const TestNet net(ParseNet(R"(
      layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [3, 2] } } }
      layer { name: 'scale' type: 'Scale' bottom: 'x' top: 'y' scale_param { bias_term: true } })"),
                    Yardstick());
  EXPECT_EQ(DataOf(*net.params("scale")[0]), Values({1, 1}));
  EXPECT_EQ(DataOf(*net.params("scale")[1]), Values({0, 0}));
}

TEST(NormalizingLayers, NameTheSettingThatIsWrong) {
  EXPECT_THAT(SetUpError("type: 'Scale'", {{2, 3, 4}, {4}}), HasSubstr("from axis 1 on"));
  EXPECT_THAT(SetUpError("type: 'Scale' scale_param { num_axes: 3 }", {{2, 3}}),
              HasSubstr("num_axes is 3"));
  EXPECT_THAT(SetUpError("type: 'Bias' bias_param { num_axes: -2 }", {{2, 3}}),
              HasSubstr("num_axes is -2"));
  EXPECT_THAT(SetUpError("type: 'BatchNorm' batch_norm_param { eps: -1 }", {{2, 3}}),
              HasSubstr("eps is -1"));
  EXPECT_THAT(SetUpError("type: 'LRN' lrn_param { local_size: 4 }", {{1, 2, 3, 3}}),
              HasSubstr("local_size is 4"));
  EXPECT_THAT(SetUpError("type: 'LRN'", {{2, 3}}), HasSubstr("four axes"));
}

}  // namespace caffe
