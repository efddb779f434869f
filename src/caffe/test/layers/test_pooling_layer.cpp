#include <gmock/gmock.h>

#include <numeric>

#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

using testing::HasSubstr;

struct WindowAxis {
  int kernel, stride, pad;
  int windows;  ///< Worked out by hand.
};

/// The pixels under one window, and how many more lie in the padding.
struct WindowContents {
  Values values;
  vector<int> places;
  int padding = 0;
};

WindowContents ReadWindow(const Tensor& x, const vector<int>& at, WindowAxis rows,
                          WindowAxis columns) {
  WindowContents window;
  const size_t plane = x.Offset({at[0], at[1]});
  for (int i = 0; i < rows.kernel * columns.kernel; ++i) {
    const int h = at[2] * rows.stride - rows.pad + i / columns.kernel;
    const int w = at[3] * columns.stride - columns.pad + i % columns.kernel;
    if (h >= 0 && h < x.shape[2] && w >= 0 && w < x.shape[3]) {
      window.places.push_back(h * x.shape[3] + w);
      window.values.push_back(x.values[plane + window.places.back()]);
    } else if (h < x.shape[2] + rows.pad && w < x.shape[3] + columns.pad) {
      ++window.padding;
    }
  }
  return window;
}

using Pooler = double (*)(const WindowContents&);

double LargestInWindow(const WindowContents& w) { return std::ranges::max(w.values); }
double PlaceOfLargest(const WindowContents& w) {
  return w.places[std::ranges::max_element(w.values) - w.values.begin()];
}
double MeanOfWindow(const WindowContents& w) {
  return std::reduce(w.values.begin(), w.values.end()) /
         static_cast<double>(w.values.size() + w.padding);
}
double SelfWeightedMean(const WindowContents& w) {
  return std::inner_product(w.values.begin(), w.values.end(), w.values.begin(), 0.0) /
         std::reduce(w.values.begin(), w.values.end());
}

Formula PoolFormula(const vector<Pooler>& poolers, WindowAxis rows, WindowAxis columns) {
  return [=](const Tensors& inputs, const Tensors&) {
    const Tensor& x = inputs[0];
    Tensors ys(poolers.size(),
               Tensor::OfShape({x.shape[0], x.shape[1], rows.windows, columns.windows}));
    for (size_t i = 0; i < ys[0].values.size(); ++i) {
      const WindowContents window = ReadWindow(x, ys[0].Index(i), rows, columns);
      for (size_t k = 0; k < ys.size(); ++k) ys[k].values[i] = poolers[k](window);
    }
    return ys;
  };
}

string PoolLayer(const string& settings) {
  return "type: 'Pooling' pooling_param { " + settings + " }";
}

LayerCase PoolRow(const string& name, const vector<int>& input, WindowAxis rows, WindowAxis columns,
                  const string& more = "") {
  const bool max = name.starts_with("Max");
  return {name,
          PoolLayer(Text("pool: ", max ? "MAX" : "AVE", " kernel_h: ", rows.kernel, " kernel_w: ",
                         columns.kernel, " stride_h: ", rows.stride, " stride_w: ", columns.stride,
                         " pad_h: ", rows.pad, " pad_w: ", columns.pad, " ", more)),
          {Reals(input)},
          PoolFormula({max ? LargestInWindow : MeanOfWindow}, rows, columns)};
}

const vector<LayerCase> kPoolingCases = {
    PoolRow("Max2x2", {2, 16, 8, 10}, {2, 2, 0, 4}, {2, 2, 0, 5}),
    PoolRow("Max2x2Overhanging", {2, 20, 7, 5}, {2, 2, 0, 4}, {2, 2, 0, 3}),
    PoolRow("Max3x3Stride2", {2, 64, 14, 13}, {3, 2, 0, 7}, {3, 2, 0, 6}),
    PoolRow("Max3x3Padded", {2, 24, 7, 6}, {3, 1, 1, 7}, {3, 1, 1, 6}),
    PoolRow("MaxOddSizes", {3, 5, 7, 9}, {3, 2, 1, 4}, {2, 3, 1, 4}),
    PoolRow("MaxRoundedDown", {2, 8, 8, 8}, {3, 2, 1, 4}, {3, 2, 0, 3}, "round_mode: FLOOR"),
    PoolRow("Average2x2", {2, 8, 6, 7}, {2, 2, 0, 3}, {2, 2, 0, 4}),
    PoolRow("Average3x3Stride2", {2, 64, 8, 8}, {3, 2, 0, 4}, {3, 2, 0, 4}),
    PoolRow("Average3x3Padded", {2, 264, 4, 5}, {3, 1, 1, 4}, {3, 1, 1, 5}),
    PoolRow("AverageBeyondThePadding", {2, 3, 6, 5}, {3, 2, 1, 4}, {2, 2, 1, 3}),
    {"GlobalAverage",
     PoolLayer("pool: AVE global_pooling: true"),
     {Reals({3, 264, 7, 7})},
     PoolFormula({MeanOfWindow}, {7, 1, 0, 1}, {7, 1, 0, 1})},
    {"LargeGlobalAverage",
     PoolLayer("pool: AVE global_pooling: true"),
     {Reals({2, 5, 40, 33}, -1, 2)},
     PoolFormula({MeanOfWindow}, {40, 1, 0, 1}, {33, 1, 0, 1})},
    {"GlobalMax",
     PoolLayer("global_pooling: true"),
     {Reals({2, 8, 17, 19})},
     PoolFormula({LargestInWindow}, {17, 1, 0, 1}, {19, 1, 0, 1})},
    {.name = "MaxWithMask",
     .layers = PoolLayer("kernel_size: 3 stride: 2") + " top: 'y' top: 'mask'",
     .inputs = {Reals({2, 8, 7, 8})},
     .formula = PoolFormula({LargestInWindow, PlaceOfLargest}, {3, 2, 0, 3}, {3, 2, 0, 4}),
     .differentiable_outputs = 1},
    {"Stochastic",
     PoolLayer("pool: STOCHASTIC kernel_size: 3 stride: 2"),
     {Reals({2, 8, 7, 6}, 0, 2)}},
    {"StochasticInTest",
     PoolLayer("pool: STOCHASTIC kernel_size: 3 stride: 2"),
     {Reals({2, 3, 7, 6}, 0, 2)},
     PoolFormula({SelfWeightedMean}, {3, 2, 0, 3}, {3, 2, 0, 3}),
     TEST},
};

string PoolError(const string& settings, const vector<int>& input = {1, 2, 6, 6}) {
  return SetUpError(PoolLayer(settings), {input});
}

}  // namespace

INSTANTIATE_LAYER_TESTS(Pooling, kPoolingCases);

TEST(PoolingLayer, DrawsPixelsInProportionToTheirValues) {
  constexpr int kWindows = 8000;
  TestNet net(ParseNet(Text("layer { type: 'Input' top: 'x' input_param { shape { dim: [", kWindows,
                            ", 1, 2, 2] } } }", "layer { bottom: 'x' top: 'y' ",
                            PoolLayer("pool: STOCHASTIC kernel_size: 2"), " }")),
              TargetNamed("CpuFp32"));
  const Values window = {0, 1, 2, 5};
  Values x;
  for (int i = 0; i < kWindows; ++i) x.insert(x.end(), window.begin(), window.end());
  SetData(net.blob("x"), x);
  net.Forward();
  const Values y = DataOf(net.blob("y"));
  for (const double value : window) {
    EXPECT_NEAR(static_cast<double>(std::ranges::count(y, value)) / kWindows, value / 8, 0.02);
  }
}

TEST(PoolingLayer, NamesTheSettingThatIsWrong) {
  EXPECT_THAT(PoolError(""), HasSubstr("kernel_size is 0 or missing"));
  EXPECT_THAT(PoolError("kernel_h: 2"), HasSubstr("both kernel_h and kernel_w"));
  EXPECT_THAT(PoolError("kernel_size: 2 stride: 0"), HasSubstr("stride is 0"));
  EXPECT_THAT(PoolError("kernel_size: 2 pad: 2"), HasSubstr("pad is 2"));
  EXPECT_THAT(PoolError("kernel_size: 9"), HasSubstr("kernel of 9"));
  EXPECT_THAT(PoolError("kernel_size: 2 stride: 4000000000"), HasSubstr("too large"));
  EXPECT_THAT(PoolError("global_pooling: true kernel_size: 2"),
              HasSubstr("global_pooling takes no"));
  EXPECT_THAT(PoolError("pool: STOCHASTIC kernel_size: 3 pad: 1"), HasSubstr("STOCHASTIC"));
  EXPECT_THAT(PoolError("kernel_size: 2", {4, 6}), HasSubstr("four axes"));
}

}  // namespace caffe
