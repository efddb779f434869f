#include "caffe/test/support/formulas.hpp"

namespace caffe {
namespace {

/// The top's element at each index is that of input 0 at `source(index)`.
Formula Picks(const vector<int>& shape, const std::function<vector<int>(vector<int>)>& source) {
  return [=](const Tensors& in, const Tensors&) {
    return Tensors{Tabulate(shape, [&](const vector<int>& at) { return in[0].at(source(at)); })};
  };
}

Formula CropFormula(const vector<int>& shape, const vector<int>& offsets) {
  return Picks(shape, [=](vector<int> at) {
    std::ranges::transform(at, offsets, at.begin(), std::plus<>());
    return at;
  });
}

Formula TileFormula(const vector<int>& shape, int axis, int period) {
  return Picks(shape, [=](vector<int> at) {
    at[axis] %= period;
    return at;
  });
}

/// These items of each of the first `tops` inputs.
Formula ItemsFormula(const vector<int>& items, int tops = 1) {
  return [=](const Tensors& in, const Tensors&) {
    Tensors results;
    for (int top = 0; top < tops; ++top) {
      vector<int> shape = in[top].shape;
      shape[0] = static_cast<int>(items.size());
      results.push_back(Tabulate(shape, [&](vector<int> at) {
        at[0] = items[at[0]];
        return in[top].at(at);
      }));
    }
    return results;
  };
}

Tensors EmbedFormula(const Tensors& in, const Tensors& params) {
  vector<int> shape = in[0].shape;
  shape.push_back(params[0].shape[1]);
  return {Tabulate(shape, [&](const vector<int>& at) {
    const auto row = static_cast<int>(in[0].at({at.begin(), at.end() - 1}));
    return params[0].at({row, at.back()}) + (params.size() == 2 ? params[1].at({at.back()}) : 0);
  })};
}

/// Each vector has a number for each spatial axis; those are the last ones.
Formula Im2colFormula(const vector<int>& shape, const vector<int>& kernel,
                      const vector<int>& stride, const vector<int>& pad,
                      const vector<int>& dilation) {
  return [=](const Tensors& in, const Tensors&) {
    const size_t channels = shape.size() - kernel.size() - 1;
    return Tensors{Tabulate(shape, [&](vector<int> at) {
      for (size_t k = kernel.size(); k-- > 0; at[channels] /= kernel[k]) {
        int& pixel = at[channels + 1 + k];
        pixel = pixel * stride[k] - pad[k] + at[channels] % kernel[k] * dilation[k];
        if (pixel < 0 || pixel >= in[0].shape[channels + 1 + k]) return 0.0;
      }
      return in[0].at(at);
    })};
  };
}

const vector<LayerCase> kSelectingCases = {
    {"BatchReindex",
     "type: 'BatchReindex'",
     {Reals({4, 3, 2, 5}), Given({6}, {3, 0, 3, 3, 1, 0})},
     ItemsFormula({3, 0, 3, 3, 1, 0})},
    {"BatchReindexFewer",
     "type: 'BatchReindex'",
     {Reals({9}), Given({2}, {7, 2})},
     ItemsFormula({7, 2})},
    {"Crop",
     "type: 'Crop'",
     {Reals({2, 3, 5, 7}), Reals({1, 1, 3, 4})},
     CropFormula({2, 3, 3, 4}, {0, 0, 0, 0})},
    {"CropWithOneOffset",
     "type: 'Crop' crop_param { axis: 0 offset: 1 }",
     {Reals({2, 3, 5, 7}), Reals({1, 2, 3, 4})},
     CropFormula({1, 2, 3, 4}, {1, 1, 1, 1})},
    {"CropWithAnOffsetPerAxis",
     "type: 'Crop' crop_param { axis: -3 offset: [1, 0, 3] }",
     {Reals({2, 2, 3, 5, 7}), Reals({1, 1, 2, 5, 4})},
     CropFormula({2, 2, 2, 5, 4}, {0, 0, 1, 0, 3})},
    {"CropOfNothing",
     "type: 'Crop'",
     {Reals({2, 3, 2, 2}), Reals({2, 1, 2, 2})},
     CropFormula({2, 3, 2, 2}, {0, 0, 0, 0})},
    {"Embed",
     "type: 'Embed' embed_param { input_dim: 5 num_output: 7 }",
     {Labels({11}, 5)},
     EmbedFormula},
    {"EmbedWithoutBias",
     "type: 'Embed' embed_param { input_dim: 300 num_output: 257 bias_term: false }",
     {Labels({8, 9}, 300)},
     EmbedFormula},
    {.name = "EmbedOfFrequentIndicesBeforeAProduct",
     .layers = "layer { type: 'Embed' bottom: 'x0' top: 'e' "
               "  embed_param { input_dim: 3 num_output: 16 bias_term: false } }"
               "layer { type: 'InnerProduct' bottom: 'e' top: 'y' "
               "  inner_product_param { num_output: 8 axis: 2 } }",
     .inputs = {Labels({7, 10}, 3)},
     .lean_steps = {{"Gather", 1}}},
    {"Filter",
     "type: 'Filter' top: 'y' top: 'z'",
     {Reals({6, 3}), Reals({6, 2, 1, 2}), Given({6, 1}, {1, 0.5, 0, 0, -1, 0})},
     ItemsFormula({0, 1, 4}, 2)},
    {"FilterOutAll", "type: 'Filter'", {Reals({2, 3}), Given({2}, {0, 0})}, ItemsFormula({})},
    {"Im2col",
     "type: 'Im2col' convolution_param { kernel_h: 3 kernel_w: 2 pad: 1 stride: [1, 2] }",
     {Reals({2, 3, 4, 5})},
     Im2colFormula({2, 18, 4, 3}, {3, 2}, {1, 2}, {1, 1}, {1, 1})},
    {"Im2colDilatedIn3d",
     "type: 'Im2col' convolution_param { kernel_size: 2 stride: [2, 1, 3] pad: [0, 1, 2] dilation: "
     "[1, 2, 3] }",
     {Reals({1, 2, 5, 3, 4})},
     Im2colFormula({1, 16, 2, 3, 2}, {2, 2, 2}, {2, 1, 3}, {0, 1, 2}, {1, 2, 3})},
    {"Im2colAfterAxis2",
     "type: 'Im2col' convolution_param { axis: 2 kernel_size: 3 }",
     {Reals({2, 3, 2, 7})},
     Im2colFormula({2, 3, 6, 5}, {3}, {1}, {0}, {1})},
    {"Parameter",
     "type: 'Parameter' parameter_param { shape { dim: [3, 5] } }",
     {},
     [](const Tensors&, const Tensors& params) { return params; }},
    {"Silence",
     "layer { type: 'Silence' bottom: 'x0' } layer { type: 'Tile' bottom: 'x1' top: 'y' tile_param "
     "{ tiles: 1 } }",
     {Reals({2, 3}), Reals({2, 3})},
     [](const Tensors& in, const Tensors&) { return Tensors{in[1]}; }},
    {"Tile",
     "type: 'Tile' tile_param { tiles: 3 }",
     {Reals({2, 3, 2, 5})},
     TileFormula({2, 9, 2, 5}, 1, 3)},
    {"TileLastAxis",
     "type: 'Tile' tile_param { axis: -1 tiles: 4 }",
     {Reals({3, 5})},
     TileFormula({3, 20}, 1, 5)},
};

class IndexFault : public testing::TestWithParam<TestTarget> {};

}  // namespace

INSTANTIATE_LAYER_TESTS(Selecting, kSelectingCases);

TEST_P(IndexFault, IsAnErrorThatNamesTheIndex) {
  if (!GetParam().available()) GTEST_SKIP();
  for (const char* layer :
       {"type: 'Embed' bottom: 'index' embed_param { input_dim: 3 num_output: 2 }",
        "type: 'BatchReindex' bottom: 'x' bottom: 'index'",
        "type: 'HingeLoss' bottom: 'x' bottom: 'index'",
        "type: 'MultinomialLogisticLoss' bottom: 'x' bottom: 'index'",
        "type: 'InfogainLoss' bottom: 'x' bottom: 'index' bottom: 'gains'"}) {
    TestNet net(
        ParseNet(
            Text("layer { name: 'in' type: 'Input' top: 'x' top: 'index' top: 'gains' input_param {"
                 "  shape { dim: [3, 3] } shape { dim: 3 } shape { dim: [3, 3] } } }"
                 "layer { name: 'reader' top: 'y' ",
                 layer, " }")),
        GetParam());
    for (const double index : {3.0, -1.0, 1e30}) {
      SetData(net.blob("index"), {0, index, 2});
      const string error = ErrorOf([&] { net.Forward(); });
      EXPECT_PRED_FORMAT2(testing::IsSubstring, Text(index, " is out of range"), error) << layer;
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "reader", error);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, IndexFault,
                         testing::Values(TargetNamed("CpuFp32"), TargetNamed("GpuFp32")),
                         testing::PrintToStringParamName());

TEST(SelectingLayers, FilterFollowsItsSelectorFromPassToPass) {
  TestNet net(
      ParseNet(
          "layer { name: 'in' type: 'Input' top: 'x' top: 'keep' input_param { shape { dim: 3 } } }"
          "layer { type: 'Filter' bottom: 'x' bottom: 'keep' top: 'kept' }"
          "layer { type: 'Power' bottom: 'kept' top: 'y' power_param { scale: 2 } }"),
      TargetNamed("CpuFp32"));
  EXPECT_EQ(net.blob("y").count(), 3);
  SetData(net.blob("x"), {1, 2, 3});
  for (const auto& [keep, expected] : vector<pair<Values, Values>>{
           {{0, 1, 0}, {4}}, {{0, 0, 0}, {}}, {{1, 1, 1}, {2, 4, 6}}, {{1, 0, 1}, {2, 6}}}) {
    SetData(net.blob("keep"), keep);
    net.Forward();
    EXPECT_EQ(DataOf(net.blob("y")), expected);
  }
}

TEST(SelectingLayers, RefuseBadSettings) {
  ExpectRefused({
      {"type: 'BatchReindex'", {{4, 3}, {2, 2}}, "the indices need one axis"},
      {"type: 'Crop'", {{1, 1, 4, 4}, {1, 1, 5, 4}}, "a crop of 5 at offset 0 does not fit into 4"},
      {"type: 'Crop' crop_param { offset: 2 }", {{1, 1, 4, 4}, {1, 1, 2, 3}}, "along axis 3"},
      {"type: 'Crop' crop_param { offset: [0, 0, 0] }",
       {{1, 1, 4, 4}, {1, 1, 2, 2}},
       "3 offsets for 2"},
      {"type: 'Crop'", {{1, 1, 4, 4}, {2, 2}}, "fewer axes"},
      {"type: 'Embed' embed_param { num_output: 2 }", {{3}}, "input_dim is 0"},
      {"type: 'Embed' embed_param { input_dim: 2 }", {{3}}, "num_output is 0"},
      {"type: 'Filter'", {{3, 2}, {3, 2}, {3}}, "a bottom for each top"},
      {"type: 'Filter'", {{3, 2}, {4}}, "one number for each item"},
      {"type: 'Filter' top: 'x0'", {{3, 2}, {3}}, "in place"},
      {"type: 'Im2col' convolution_param { kernel_size: 5 }", {{1, 1, 4, 4}}, "the kernel spans 5"},
      {"type: 'Im2col' convolution_param { kernel_size: 1 }", {{1, 4}}, "no spatial axis"},
      {"type: 'Tile'", {{2, 3}}, "needs tiles"},
      {"type: 'Tile' tile_param { tiles: 0 }", {{2, 3}}, "tiles is 0"},
  });
}

}  // namespace caffe
