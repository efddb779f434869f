#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <numeric>

#include "caffe/filler.hpp"
#include "caffe/test/support/net_fixture.hpp"

namespace caffe {

using testing::HasSubstr;

static Values Filled(const string& settings, const vector<int>& shape = {200, 25, 2, 2},
                     unsigned seed = 1) {
  FillerParameter param;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(settings, &param));
  Caffe::set_random_seed(seed);
  Blob<float> blob(shape);
  std::unique_ptr<Filler<float>>(GetFiller<float>(param))->Fill(&blob);
  return DataOf(blob);
}

TEST(Filler, DrawsWithTheMeanAndDeviationThatItsSettingsImply) {
  // The fan-in is 100, and the fan-out 800.
  const vector<std::tuple<string, double, double>> rows = {
      {"type: 'uniform' min: 1 max: 4", 2.5, 3 / std::sqrt(12)},
      {"type: 'gaussian' mean: -2 std: 0.5", -2, 0.5},
      {"type: 'xavier'", 0, std::sqrt(1.0 / 100)},
      {"type: 'xavier' variance_norm: FAN_OUT", 0, std::sqrt(1.0 / 800)},
      {"type: 'msra'", 0, std::sqrt(2.0 / 100)},
      {"type: 'msra' variance_norm: AVERAGE", 0, std::sqrt(2.0 / 450)},
  };
  for (const auto& [settings, mean, deviation] : rows) {
    Values draws = Filled(settings);
    for (double& draw : draws) draw = (draw - mean) / deviation;
    EXPECT_NEAR(std::reduce(draws.begin(), draws.end()) / std::ssize(draws), 0, 0.03) << settings;
    EXPECT_NEAR(RootMeanSquare(draws), 1, 0.02) << settings;
    const bool bounded =
        settings.find("uniform") != string::npos || settings.find("xavier") != string::npos;
    EXPECT_EQ(std::ranges::max(draws) < std::sqrt(3.001), bounded) << settings;
  }
}

TEST(Filler, FollowsTheSeed) {
  EXPECT_EQ(Filled("type: 'gaussian'", {7}, 5), Filled("type: 'gaussian'", {7}, 5));
  EXPECT_NE(Filled("type: 'gaussian'", {7}, 5), Filled("type: 'gaussian'", {7}, 6));
}

TEST(Filler, KeepsASparseShareOfTheValues) {
  const Values draws = Filled("type: 'gaussian' sparse: 50");
  EXPECT_NEAR(static_cast<double>(std::ranges::count(draws, 0)) / std::ssize(draws), 0.75, 0.02);
}

TEST(Filler, MakesEachRowOfAUnitballSumToOne) {
  const Values draws = Filled("type: 'positive_unitball'", {2, 5});
  EXPECT_THAT(draws, testing::Each(testing::Gt(0)));
  EXPECT_NEAR(std::reduce(draws.begin(), draws.begin() + 5), 1, 1e-6);
  EXPECT_NEAR(std::reduce(draws.begin() + 5, draws.end()), 1, 1e-6);
}

TEST(Filler, WritesConstantsAndBilinearKernels) {
  EXPECT_EQ(Filled("value: 1.5", {3}), Values(3, 1.5));
  EXPECT_EQ(Filled("type: 'bilinear'", {1, 1, 3, 3}),
            Values({0.25, 0.5, 0.25, 0.5, 1, 0.5, 0.25, 0.5, 0.25}));
  const Values four = Filled("type: 'bilinear'", {2, 1, 4, 4});
  EXPECT_EQ(Values(four.begin() + 20, four.begin() + 24), Values({0.1875, 0.5625, 0.5625, 0.1875}));
}

TEST(Filler, NamesTheSettingThatIsWrong) {
  EXPECT_THAT(ErrorOf([] { Filled("type: 'xavir'"); }), HasSubstr("xavier"));
  EXPECT_THAT(ErrorOf([] { Filled("type: 'xavier' sparse: 2"); }), HasSubstr("sparse is 2"));
  EXPECT_THAT(ErrorOf([] { Filled("type: 'gaussian' std: -1"); }), HasSubstr("std is -1"));
  EXPECT_THAT(ErrorOf([] { Filled("type: 'bilinear'", {1, 1, 2, 3}); }), HasSubstr("square"));
}

}  // namespace caffe
