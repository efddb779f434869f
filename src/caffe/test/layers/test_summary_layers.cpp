#include "caffe/test/support/formulas.hpp"

namespace caffe {
namespace {

/// Rows are the runs of `length` elements.
Formula MvnFormula(const vector<int>& shape, size_t length, bool by_deviation, double eps = 1e-9) {
  return [=](const Tensors& in, const Tensors&) {
    Tensor y{shape, in[0].values};
    for (size_t start = 0; start < y.values.size(); start += length) {
      const double* row = &in[0].values[start];
      const auto n = static_cast<double>(length);
      const double mean = SumOver(length, [&](int i) { return row[i]; }) / n;
      const double variance =
          SumOver(length, [&](int i) { return row[i] * row[i]; }) / n - mean * mean;
      const double divisor = by_deviation ? std::sqrt(variance) + eps : 1;
      for (size_t i = 0; i < length; ++i) y.values[start + i] = (row[i] - mean) / divisor;
    }
    return Tensors{y};
  };
}

Formula ReductionFormula(const vector<int>& shape, const std::function<double(double)>& term) {
  return [=](const Tensors& in, const Tensors&) {
    Tensor y = Tensor::OfShape(shape);
    const size_t length = in[0].values.size() / y.values.size();
    for (size_t i = 0; i < in[0].values.size(); ++i) y.values[i / length] += term(in[0].values[i]);
    return Tensors{y};
  };
}

/// For images that every level's cells divide evenly.
Formula PyramidFormula(int height, bool average) {
  return [=](const Tensors& in, const Tensors&) {
    const Tensor& x = in[0];
    vector<Values> items(x.shape[0]);
    for (int cells = 1; cells < 1 << height; cells *= 2) {
      const int rows = x.shape[2] / cells;
      const int columns = x.shape[3] / cells;
      Tensor level = Tensor::OfShape({x.shape[0], x.shape[1], cells, cells});
      if (!average) std::ranges::fill(level.values, -HUGE_VAL);
      for (size_t i = 0; i < x.values.size(); ++i) {
        const vector<int> at = x.Index(i);
        double& cell = level.at({at[0], at[1], at[2] / rows, at[3] / columns});
        cell = average ? cell + x.values[i] / (rows * columns) : std::max(cell, x.values[i]);
      }
      for (size_t i = 0; i < level.values.size(); ++i)
        items[level.Index(i)[0]].push_back(level.values[i]);
    }
    return Tensors{Tabulate({x.shape[0], static_cast<int>(items[0].size())},
                            [&](const vector<int>& at) { return items[at[0]][at[1]]; })};
  };
}

/// No two are equal, so a maximum has a gradient.
TestInput DistinctReals(const vector<int>& shape) {
  return {shape, [](size_t count, std::mt19937& random) {
            Values values(count);
            for (size_t i = 0; i < count; ++i) values[i] = static_cast<double>(i) / 64 - 2;
            std::ranges::shuffle(values, random);
            return values;
          }};
}

LayerCase ArgMaxCase(const string& name, const string& settings, const vector<int>& shape,
                     const Tensor& expected) {
  return {name,
          "type: 'ArgMax' argmax_param { " + settings + " }",
          {Given(shape, {1, 7, 3, 7, -2, 5, 0, -1, 9, 4, 4, 2})},
          [=](const Tensors&, const Tensors&) { return Tensors{expected}; },
          TRAIN,
          0};
}

const vector<LayerCase> kSummaryCases = {
    {"MVN", "type: 'MVN'", {Reals({2, 3, 5, 7})}, MvnFormula({2, 3, 5, 7}, 35, true)},
    {"MVNAcrossChannels",
     "type: 'MVN' mvn_param { across_channels: true }",
     {Reals({3, 11})},
     MvnFormula({3, 11, 1, 1}, 11, true)},
    {"MVNMeanOnly",
     "type: 'MVN' mvn_param { normalize_variance: false }",
     {Reals({2, 3, 5})},
     MvnFormula({2, 3, 5, 1}, 5, false)},
    {"MVNLongRows", "type: 'MVN'", {Reals({1, 2, 91, 91})}, MvnFormula({1, 2, 91, 91}, 8281, true)},
    {"MVNLargeEpsilon",
     "type: 'MVN' mvn_param { eps: 0.5 }",
     {Reals({2, 3, 2, 2})},
     MvnFormula({2, 3, 2, 2}, 4, true, 0.5),
     TRAIN,
     0},
    {"Sum",
     "type: 'Reduction'",
     {Reals({2, 3, 5}, -1, 2)},
     ReductionFormula({}, [](double x) { return x; })},
    {"Mean",
     "type: 'Reduction' reduction_param { operation: MEAN axis: 1 coeff: -3 }",
     {Reals({9, 3, 5})},
     ReductionFormula({9}, [](double x) { return -x / 5; })},
    {"AbsoluteSum",
     "type: 'Reduction' reduction_param { operation: ASUM axis: -1 }",
     {Reals({2, 3, 5})},
     ReductionFormula({2, 3}, [](double x) { return std::abs(x); })},
    {"LongSumOfSquares",
     "type: 'Reduction' reduction_param { operation: SUMSQ axis: 1 coeff: 0.01 }",
     {Reals({2, 8195})},
     ReductionFormula({2}, [](double x) { return x * x / 100; })},
    {"PyramidOfMaxima",
     "type: 'SPP' spp_param { pyramid_height: 3 }",
     {DistinctReals({2, 3, 4, 8})},
     PyramidFormula(3, false)},
    {"PyramidOfAverages",
     "type: 'SPP' spp_param { pyramid_height: 2 pool: AVE }",
     {Reals({2, 3, 6, 4})},
     PyramidFormula(2, true)},
    {"PyramidWithPadding",
     "type: 'SPP' spp_param { pyramid_height: 2 }",
     {Given({1, 1, 3, 3}, {1, 2, 3, 4, 9, 6, 7, 8, 5})},
     [](const Tensors&, const Tensors&) {
       return Tensors{{{1, 5}, {9, 1, 3, 7, 9}}};
     },
     TRAIN,
     0},
    {"PyramidOfOneLevel",
     "type: 'SPP' spp_param { pyramid_height: 1 pool: AVE }",
     {Reals({2, 3, 3, 5})},
     ReductionFormula({2, 3, 1, 1}, [](double x) { return x / 15; })},
    {"StochasticPyramid",
     "type: 'SPP' spp_param { pyramid_height: 2 pool: STOCHASTIC }",
     {Given({1, 1, 2, 2}, {1, 2, 3, 4})},
     [](const Tensors&, const Tensors&) {
       return Tensors{{{1, 5}, {3, 1, 2, 3, 4}}};
     },
     TEST,
     0},
    ArgMaxCase("ArgMax", "", {2, 6}, {{2, 1, 1}, {3, 2}}),
    ArgMaxCase("ArgMaxWithValues", "top_k: 3 out_max_val: true", {2, 3, 2, 1},
               {{2, 2, 3, 1}, {3, 1, 5, 7, 7, 5, 2, 4, 3, 9, 4, 4}}),
    ArgMaxCase("ArgMaxPreferringFirst", "top_k: 3 prefer_first: true", {2, 6},
               {{2, 1, 3}, {1, 3, 5, 2, 3, 4}}),
    ArgMaxCase("ArgMaxAlongAnAxis", "axis: 1 top_k: 2", {2, 3, 2},
               {{2, 2, 2}, {1, 1, 0, 0, 1, 1, 2, 2}}),
    ArgMaxCase("ArgMaxOnlyValues", "axis: -1 out_max_val: true", {2, 2, 3},
               {{2, 2, 1}, {7, 7, 9, 4}}),
};

}  // namespace

INSTANTIATE_LAYER_TESTS(Summary, kSummaryCases);

TEST(SummaryLayers, ArgMaxRanksNaNFirstAndNamesEachPlaceOnce) {
  TestNet net(
      ParseNet("layer { name: 'x' type: 'Input' top: 'x' input_param { shape { dim: [1, 4] } } }"
               "layer { type: 'ArgMax' bottom: 'x' top: 'y' argmax_param { top_k: 4 } }"),
      Yardstick());
  SetData(net.blob("x"), {NAN, 1, NAN, 2});
  net.Forward();
  EXPECT_EQ(DataOf(net.blob("y")), (Values{2, 0, 3, 1}));
}

TEST(SummaryLayers, RefuseBadSettings) {
  ExpectRefused({
      {"type: 'ArgMax' argmax_param { top_k: 0 }", {{2, 3}}, "top_k is 0"},
      {"type: 'ArgMax' argmax_param { top_k: 3 axis: 0 }", {{2, 3}}, "top_k is 3"},
      {"type: 'ArgMax'", {{}}, "a batch axis"},
      {"type: 'MVN'", {{1, 2, 3, 4, 5}}, "at most four axes"},
      {"type: 'Reduction' reduction_param { axis: 2 }", {{2, 3}}, "axis 2"},
      {"type: 'SPP'", {{1, 1, 4, 4}}, "pyramid_height is 0"},
      {"type: 'SPP' spp_param { pyramid_height: 2 }", {{1, 4, 4}}, "four axes"},
      {"type: 'SPP' spp_param { pyramid_height: 99 }",
       {{1, 1, 5, 5}},
       "5 pixels cannot be cut into 4"},
      {"type: 'SPP' spp_param { pyramid_height: 2 pool: STOCHASTIC }",
       {{1, 1, 5, 5}},
       "without padding"},
  });
}

}  // namespace caffe
