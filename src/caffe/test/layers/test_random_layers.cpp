// Dropout, and the layers that make blobs out of nothing.
#include <gmock/gmock.h>

#include <numeric>

#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

using testing::HasSubstr;

const vector<LayerCase> kDropoutCases = {
    {"Aligned", "type: 'Dropout'", {Reals({2, 24, 5, 3})}},
    {"OddSizes", "type: 'Dropout' dropout_param { dropout_ratio: 0.3 }", {Reals({3, 5, 3, 7})}},
    {"RowsInPlace", "type: 'Dropout' top: 'x0'", {Reals({9, 264})}},
    {"InTest", "type: 'Dropout'", {Reals({2, 8, 3, 3})}, Each([](double x) { return x; }), TEST},
};

double MeanOfDraws(const Values& draws) {
  return std::reduce(draws.begin(), draws.end()) / static_cast<double>(draws.size());
}

/// Each random top is read by a convolution, which decides on its type and layout.
const char* const kDummyNet = R"(
    layer { type: 'DummyData' top: 'normal' top: 'even' top: 'fixed' dummy_data_param {
      shape { dim: [4, 3, 40, 41] } shape { dim: [4, 20, 15, 15] } shape { dim: 3 }
      data_filler { type: 'gaussian' mean: 1 std: 2 }
      data_filler { type: 'uniform' min: -1 max: 3 }
      data_filler { value: 7 } } }
    layer { type: 'Convolution' bottom: 'normal' top: 'a' convolution_param { num_output: 16 kernel_size: 3 } }
    layer { type: 'Convolution' bottom: 'even' top: 'b' convolution_param { num_output: 16 kernel_size: 3 } })";

}  // namespace

INSTANTIATE_LAYER_TESTS(Dropout, kDropoutCases);

class RandomLayerTest : public TargetTest {};

TEST_P(RandomLayerTest, DropoutKeepsTheMeanAndDrawsAnewInEachPass) {
  TestNet net(ParseNet(R"(
      layer { type: 'DummyData' top: 'x' dummy_data_param { shape { dim: [50, 400] } data_filler { value: 3 } } }
      layer { type: 'Dropout' bottom: 'x' top: 'a' dropout_param { dropout_ratio: 0.25 } }
      layer { type: 'Dropout' bottom: 'x' top: 'b' dropout_param { dropout_ratio: 0.25 } })"),
              GetParam());
  set<Values> masks;
  for (const unsigned seed : {1, 2, 3, 1}) {
    net.Forward(seed);
    for (const char* top : {"a", "b"}) {
      const Values y = DataOf(net.blob(top));
      EXPECT_THAT(y, testing::Each(testing::AnyOf(0, testing::DoubleNear(4, 1e-6))));
      EXPECT_NEAR(MeanOfDraws(y), 3, 0.06);
      masks.insert(y);
    }
  }
  EXPECT_EQ(masks.size(), 6);
}

TEST_P(RandomLayerTest, DummyDataDrawsTheSameNumbersOnEveryTarget) {
  TestNet net(ParseNet(kDummyNet), GetParam());
  TestNet yardstick(ParseNet(kDummyNet), Yardstick());
  for (const unsigned seed : {1, 2, 3}) {
    net.Forward(seed);
    yardstick.Forward(seed);
    for (const char* top : {"normal", "even", "fixed"}) {
      // A GPU's fast logarithm and cosine are good to about 1e-5.
      EXPECT_TRUE(
          AllClose(DataOf(net.blob(top)), DataOf(yardstick.blob(top)), GetParam().tolerance + 1e-4))
          << top;
    }
  }
}

INSTANTIATE_TARGET_TESTS(RandomLayerTest);

TEST(DummyDataLayer, FollowsItsFillers) {
  TestNet net(ParseNet(kDummyNet), TargetNamed("CpuFp32"));
  EXPECT_EQ(DataOf(net.blob("fixed")), Values(3, 7));
  SetData(net.blob("fixed"), {1, 2, 3});
  net.Forward(1);
  EXPECT_EQ(DataOf(net.blob("fixed")), Values({1, 2, 3})) << "constants are written only once";

  const Values normal = DataOf(net.blob("normal"));
  EXPECT_NEAR(MeanOfDraws(normal), 1, 0.06);
  EXPECT_NEAR(RootMeanSquare(normal), std::sqrt(1 + 4), 0.06);
  const Values even = DataOf(net.blob("even"));
  EXPECT_NEAR(MeanOfDraws(even), 1, 0.04);
  EXPECT_NEAR(std::ranges::min(even), -1, 0.01);
  EXPECT_NEAR(std::ranges::max(even), 3, 0.01);
  net.Forward(2);
  EXPECT_NE(DataOf(net.blob("normal")), normal);
}

TEST(DummyDataLayer, RunsAnyOtherFillerInEachPass) {
  TestNet net(ParseNet(R"(layer { type: 'DummyData' top: 'x' dummy_data_param {
      num: 1 channels: 2 height: 3 width: 4 data_filler { type: 'positive_unitball' } } })"),
              TargetNamed("CpuFp32"));
  EXPECT_EQ(net.blob("x").shape(), vector<int>({1, 2, 3, 4}));
  net.Forward(1);
  const Values first = DataOf(net.blob("x"));
  EXPECT_NEAR(MeanOfDraws(first), 1.0 / 24, 1e-6);
  net.Forward(2);
  EXPECT_NE(DataOf(net.blob("x")), first);
}

TEST(RandomLayers, NameTheSettingThatIsWrong) {
  const auto dummy = [](const string& settings) {
    return SetUpError("type: 'DummyData' dummy_data_param { " + settings + " }", {});
  };
  EXPECT_THAT(SetUpError("type: 'Dropout' dropout_param { dropout_ratio: 1 }", {{4}}),
              HasSubstr("dropout_ratio is 1"));
  EXPECT_THAT(SetUpError("type: 'Input' input_param { shape {} shape {} }", {}),
              HasSubstr("2 values of shape for 1 tops"));
  EXPECT_THAT(dummy(""), HasSubstr("0 values of shape"));
  EXPECT_THAT(dummy("shape { dim: 1 } num: 1"), HasSubstr("not both"));
  EXPECT_THAT(dummy("shape { dim: 1 } data_filler { type: 'gausian' }"), HasSubstr("gausian"));
  EXPECT_THAT(dummy("shape { dim: 1 } data_filler { type: 'uniform' min: 2 }"),
              HasSubstr("above its max"));
}

}  // namespace caffe
