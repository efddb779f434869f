#include "caffe/test/support/formulas.hpp"

namespace caffe {
namespace {

/// `at` in a tensor that has as many axes or fewer, and may have a size of 1 along any.
double Broadcast(const Tensor& tensor, vector<int> at) {
  at.erase(at.begin(), at.end() - std::ssize(tensor.shape));
  for (size_t axis = 0; axis < at.size(); ++axis) at[axis] %= tensor.shape[axis];
  return tensor.at(at);
}

/// Elements with the same `set_of(index)` are normalised together. `place_of(index)` is their place
/// in the parameters.
Formula NormFormula(const std::function<vector<int>(vector<int>)>& set_of,
                    const std::function<int(const vector<int>&)>& place_of, double eps,
                    bool centred = true) {
  return [=](const Tensors& in, const Tensors& params) -> Tensors {
    const Tensor& x = in[0];
    map<vector<int>, Values> sets;
    for (size_t i = 0; i < x.values.size(); ++i) sets[set_of(x.Index(i))].push_back(x.values[i]);
    return {Tabulate(x.shape, [&](const vector<int>& at) {
      const Values& all = sets[set_of(at)];
      const auto average = [&](const auto& term) { return SumOver(all.size(), term) / all.size(); };
      const double mean = centred ? average([&](int i) { return all[i]; }) : 0;
      const double spread = average([&](int i) { return std::pow(all[i] - mean, 2); });
      const auto param = [&](size_t k, double otherwise) {
        return k < params.size() ? params[k].values[place_of(at)] : otherwise;
      };
      return (x.at(at) - mean) / std::sqrt(spread + eps) * param(0, 1) + param(1, 0);
    })};
  };
}

Formula AlongAxis(int axis, double eps = 1e-5, bool centred = true) {
  const auto set_of = [=](vector<int> at) {
    at[axis] = 0;
    return at;
  };
  return NormFormula(
      set_of, [=](const vector<int>& at) { return at[axis]; }, eps, centred);
}

Formula InGroupsOf(int channels) {
  return NormFormula(
      [=](vector<int> at) {
        return vector{at[0], at[1] / channels};
      },
      [](const vector<int>& at) { return at[1]; }, 1e-5);
}

const vector<LayerCase> kTokenNormCases = {
    {"Tokens", "type: 'LayerNorm'", {Reals({2, 37, 19})}, AlongAxis(2)},
    {"Rows", "type: 'LayerNorm'", {Reals({5, 32})}, AlongAxis(1)},
    {"WideRows", "type: 'LayerNorm'", {Reals({3, 1032})}, AlongAxis(1)},
    {"WideOddRows", "type: 'LayerNorm'", {Reals({2, 301})}, AlongAxis(1)},
    {"OddRows", "type: 'LayerNorm'", {Reals({5, 21})}, AlongAxis(1)},
    {"Channels",
     "type: 'LayerNorm' layer_norm_param { axis: 1 eps: 0.1 }",
     {Reals({2, 16, 5, 7})},
     AlongAxis(1, 0.1)},
    {"MiddleAxis",
     "type: 'LayerNorm' layer_norm_param { axis: 2 bias_term: false }",
     {Reals({2, 3, 9, 5})},
     AlongAxis(2)},
    {"TwoAxes",
     "type: 'LayerNorm' layer_norm_param { axis: -2 num_axes: -1 }",
     {Reals({2, 3, 4, 5})},
     NormFormula(
         [](vector<int> at) {
           return vector{at[0], at[1]};
         },
         [](const vector<int>& at) { return at[2] * 5 + at[3]; }, 1e-5)},
    {"Bare",
     "type: 'LayerNorm' bottom: 'x0' top: 'x0' layer_norm_param { scale_term: false bias_term: "
     "false }",
     {Reals({2, 3, 4, 8})},
     AlongAxis(3)},
    {.name = "LargeMean",
     .layers = "type: 'LayerNorm'",
     .inputs = {Reals({2, 3, 24}, 28, 32)},
     .formula = AlongAxis(2),
     .slack = 10},
    {"RMS", "type: 'RMSNorm'", {Reals({2, 5, 19})}, AlongAxis(2, 1e-6, false)},
    {"Groups",
     "type: 'GroupNorm' group_norm_param { group: 4 }",
     {Reals({3, 12, 5, 3})},
     InGroupsOf(3)},
    {"OneGroup",
     "type: 'GroupNorm' group_norm_param { group: 1 }",
     {Reals({3, 10})},
     InGroupsOf(10)},
    {"Instances",
     "type: 'GroupNorm' group_norm_param { group: 5 }",
     {Reals({2, 5, 9})},
     InGroupsOf(1)},
};

Formula ProductFormula(const vector<int>& top, bool transpose_a = false, bool transpose_b = false) {
  return [=](const Tensors& in, const Tensors&) -> Tensors {
    const auto element = [&](int i, vector<int> at, int row, int column, bool transposed) {
      at.rbegin()[transposed ? 0 : 1] = row;
      at.rbegin()[transposed ? 1 : 0] = column;
      return Broadcast(in[i], at);
    };
    return {Tabulate(top, [&](const vector<int>& at) {
      return SumOver(in[0].shape.rbegin()[transpose_a ? 1 : 0], [&](int k) {
        return element(0, at, at.rbegin()[1], k, transpose_a) *
               element(1, at, k, at.back(), transpose_b);
      });
    })};
  };
}

const vector<LayerCase> kMatMulCases = {
    {"Plain", "type: 'MatMul'", {Reals({3, 5}), Reals({5, 7})}, ProductFormula({3, 7})},
    {"FirstTransposed",
     "type: 'MatMul' mat_mul_param { transpose_a: true }",
     {Reals({4, 5, 3}), Reals({5, 7})},
     ProductFormula({4, 3, 7}, true)},
    {"SecondTransposed",
     "type: 'MatMul' mat_mul_param { transpose_b: true }",
     {Reals({2, 3, 4, 5}), Reals({2, 3, 7, 5})},
     ProductFormula({2, 3, 4, 7}, false, true)},
    {"BothTransposedAndBroadcast",
     "type: 'MatMul' mat_mul_param { transpose_a: true transpose_b: true }",
     {Reals({2, 1, 5, 4}), Reals({3, 7, 5})},
     ProductFormula({2, 3, 4, 7}, true, true)},
    {"OneMatrixForAll",
     "type: 'MatMul'",
     {Reals({2, 3, 5}), Reals({1, 5, 2})},
     ProductFormula({2, 3, 2})},
};

Formula Combined(const vector<int>& top, const std::function<double(double, double)>& combine) {
  return [=](const Tensors& in, const Tensors&) -> Tensors {
    return {Tabulate(top, [&](const vector<int>& at) {
      double value = Broadcast(in[0], at);
      for (size_t i = 1; i < in.size(); ++i) value = combine(value, Broadcast(in[i], at));
      return value;
    })};
  };
}

const vector<LayerCase> kBroadcastCases = {
    {"ByChannel",
     "type: 'Eltwise' eltwise_param { coeff: [2, -1] }",
     {Reals({1, 3, 1, 1}), Reals({2, 3, 5, 7})},
     Combined({2, 3, 5, 7}, [](double a, double b) { return 2 * a - b; })},
    {"OverTheBatch",
     "type: 'Eltwise'",
     {Reals({2, 3, 5, 7}), Reals({1, 3, 5, 7})},
     Combined({2, 3, 5, 7}, std::plus())},
    {"OverTheChannels",
     "type: 'Eltwise' eltwise_param { operation: PROD }",
     {Reals({2, 3, 5, 7}), Reals({2, 1, 5, 7})},
     Combined({2, 3, 5, 7}, std::multiplies())},
    {"AllWays",
     "type: 'Eltwise' eltwise_param { operation: PROD }",
     {Reals({2, 1, 5}), Reals({1, 3, 1}), Reals({1, 1, 5})},
     Combined({2, 3, 5}, std::multiplies())},
};

/// The term of a pair of tokens' score for an image and a head. Minus infinity hides the key.
using ScoreTerm = std::function<double(const Tensors& in, const Tensors& params, vector<int> at)>;

Formula AttentionFormula(int heads, const ScoreTerm& term = {}, double scale = 0) {
  return [=](const Tensors& in, const Tensors& params) -> Tensors {
    const int parts = in.size() < 3 ? 3 : 1, batch = in[0].shape[0];
    const auto source = [&](int part) -> const Tensor& { return in[parts == 3 ? 0 : part]; };
    const auto width = [&](int part) { return source(part).shape.back() / parts; };
    const auto tokens = [&](int part) {
      return static_cast<int>(source(part).values.size()) / batch / source(part).shape.back();
    };
    const auto value = [&](int part, int n, int token, int c) {
      return source(part)
          .values[((n * tokens(part) + token) * parts + part % parts) * width(part) + c];
    };
    vector<int> shape = in[0].shape;
    shape.back() = width(2);
    Tensor y = Tensor::OfShape(shape);
    const int depth = width(0) / heads, value_depth = width(2) / heads;
    for (int i = 0; i < batch * tokens(0) * heads; ++i) {
      const int head = i % heads, query = i / heads % tokens(0), n = i / heads / tokens(0);
      Values weights(tokens(1));
      for (int key = 0; key < tokens(1); ++key) {
        const double dot = SumOver(depth, [&](int c) {
          return value(0, n, query, head * depth + c) * value(1, n, key, head * depth + c);
        });
        weights[key] = std::exp(dot * (scale != 0 ? scale : 1 / std::sqrt(depth)) +
                                (term ? term(in, params, {n, head, query, key}) : 0));
      }
      const double total = SumOver(weights.size(), [&](int key) { return weights[key]; });
      for (int c = 0; c < value_depth && total > 0; ++c) {
        y.values[i * value_depth + c] = SumOver(weights.size(), [&](int key) {
          return weights[key] / total * value(2, n, key, head * value_depth + c);
        });
      }
    }
    return {y};
  };
}

double LastInput(const Tensors& in, const Tensors&, const vector<int>& at) {
  return Broadcast(in.back(), at);
}

ScoreTerm InWindows(int side, int shift) {
  return [=](const Tensors& in, const Tensors& params, vector<int> at) -> double {
    const int columns = in[0].shape[2];
    const int queries[] = {at[2] / columns, at[2] % columns};
    const int keys[] = {at[3] / columns, at[3] % columns};
    int row = 0;
    for (int axis = 0; axis < 2; ++axis) {
      const int moved = side - (in[0].shape[1 + axis] > side ? shift : 0);
      if ((queries[axis] + moved) / side != (keys[axis] + moved) / side) return -INFINITY;
      row = row * (2 * side - 1) + queries[axis] - keys[axis] + side - 1;
    }
    return params.empty() ? 0 : params[0].at({row, at[1]});
  };
}

LayerCase AttentionCase(const string& name, const string& settings, const vector<TestInput>& inputs,
                        const Formula& formula) {
  return {.name = name,
          .layers = "type: 'Attention' attention_param { " + settings + " }",
          .inputs = inputs,
          .formula = formula,
          .slack = 3};
}

constexpr double kHidden = -INFINITY;

const vector<LayerCase> kAttentionCases = {
    AttentionCase("Packed", "heads: 2", {Reals({2, 7, 96})}, AttentionFormula(2)),
    AttentionCase("OddHeads", "heads: 3 scale: 0.5", {Reals({2, 3, 2, 45})},
                  AttentionFormula(3, {}, 0.5)),
    AttentionCase("SeveralStrips", "", {Reals({1, 101, 12})}, AttentionFormula(1)),
    AttentionCase("Across", "heads: 2", {Reals({2, 3, 8}), Reals({2, 11, 8}), Reals({2, 11, 36})},
                  AttentionFormula(2)),
    AttentionCase("BiasForEachHead", "heads: 2", {Reals({3, 5, 24}), Reals({2, 5, 5})},
                  AttentionFormula(2, LastInput)),
    AttentionCase("BiasForEachKey", "heads: 2", {Reals({3, 5, 24}), Reals({3, 1, 1, 5})},
                  AttentionFormula(2, LastInput)),
    AttentionCase("WholeBias", "heads: 2",
                  {Reals({2, 3, 8}), Reals({2, 4, 8}), Reals({2, 4, 2}), Reals({2, 2, 3, 4})},
                  AttentionFormula(2, LastInput)),
    AttentionCase("Mask", "heads: 2",
                  {Reals({2, 3, 24}),
                   Given({3, 3}, {0, kHidden, kHidden, 0, 0, 0, kHidden, kHidden, kHidden})},
                  AttentionFormula(2, LastInput)),
    AttentionCase("SeveralChunks", "", {Reals({1, 150, 24})}, AttentionFormula(1)),
    AttentionCase("DeepHeadsAcross", "heads: 2",
                  {Reals({2, 3, 144}), Reals({2, 5, 144}), Reals({2, 5, 48})}, AttentionFormula(2)),
    AttentionCase("MaskInEights", "heads: 2",
                  {Reals({2, 3, 48}),
                   Given({3, 3}, {0, kHidden, kHidden, 0, 1, 0, kHidden, kHidden, kHidden})},
                  AttentionFormula(2, LastInput)),
    AttentionCase("WindowsOfTwoChunks", "window: 9 shift: 4 relative_position_bias: true",
                  {Reals({1, 10, 9, 24})}, AttentionFormula(1, InWindows(9, 4))),
    AttentionCase("Windows", "heads: 2 window: 2", {Reals({2, 4, 5, 12})},
                  AttentionFormula(2, InWindows(2, 0))),
    AttentionCase("ShiftedWindows", "heads: 2 window: 3 shift: 1 relative_position_bias: true",
                  {Reals({2, 6, 7, 48})}, AttentionFormula(2, InWindows(3, 1))),
    AttentionCase("WindowsLargerThanAnAxis", "window: 8 shift: 7 relative_position_bias: true",
                  {Reals({1, 7, 10, 6})}, AttentionFormula(1, InWindows(8, 7))),
};

const vector<LayerCase> kTokenMovementCases = {
    {"Reverse",
     "type: 'Reverse' reverse_param { axis: 1 }",
     {Reals({2, 5, 3})},
     [](const Tensors& in, const Tensors&) -> Tensors {
       return {Tabulate({2, 5, 3}, [&](const vector<int>& at) {
         return in[0].at({at[0], 4 - at[1], at[2]});
       })};
     }},
    {"TileToASize",
     "type: 'Tile' tile_param { axis: 0 }",
     {Reals({1, 2, 3}), Labels({4, 5}, 2)},
     [](const Tensors& in, const Tensors&) -> Tensors {
       return {Tabulate({4, 2, 3}, [&](const vector<int>& at) { return Broadcast(in[0], at); })};
     }},
    {.name = "TransformerBlock",
     .layers = R"(
       layer { type: 'LayerNorm' bottom: 'x0' top: 'a' }
       layer { type: 'InnerProduct' bottom: 'a' top: 'b' inner_product_param { num_output: 72 axis: -1 } }
       layer { type: 'Attention' bottom: 'b' top: 'c' attention_param { heads: 3 scale: 0.01 } }
       layer { type: 'InnerProduct' bottom: 'c' top: 'd' inner_product_param { num_output: 24 axis: -1 } }
       layer { type: 'Scale' bottom: 'd' top: 'd' scale_param { axis: -1 } }
       layer { type: 'DropPath' bottom: 'd' top: 'd' drop_path_param { ratio: 0.3 } }
       layer { type: 'Eltwise' bottom: 'x0' bottom: 'd' top: 'e' }
       layer { type: 'RMSNorm' bottom: 'e' top: 'f' }
       layer { type: 'InnerProduct' bottom: 'f' top: 'g' inner_product_param { num_output: 40 axis: -1 } }
       layer { type: 'GELU' bottom: 'g' top: 'g' }
       layer { type: 'InnerProduct' bottom: 'g' top: 'h' inner_product_param { num_output: 24 axis: -1 } }
       layer { type: 'Eltwise' bottom: 'e' bottom: 'h' top: 'y' })",
     .inputs = {Reals({3, 17, 24})},
     .slack = 10,
     .lean_steps = {{"InnerProduct", 0}, {"Transpose", 0}, {"ConvolutionWeightGrad", 4}}},
};

}  // namespace

INSTANTIATE_LAYER_TESTS(TokenNorm, kTokenNormCases);
INSTANTIATE_LAYER_TESTS(MatMul, kMatMulCases);
INSTANTIATE_LAYER_TESTS(Broadcast, kBroadcastCases);
INSTANTIATE_LAYER_TESTS(Attention, kAttentionCases);
INSTANTIATE_LAYER_TESTS(Tokens, kTokenMovementCases);

TEST(TransformerLayers, DropPathDropsWholeItemsAndKeepsTheMean) {
  constexpr int kItems = 4000;
  const string text = Text("layer { type: 'Input' top: 'x' input_param { shape { dim: [", kItems,
                           ", 2, 3] } } } layer { type: 'DropPath' bottom: 'x' top: 'y' "
                           "drop_path_param { ratio: 0.2 } }");
  for (const Phase phase : {TRAIN, TEST}) {
    TestNet net(ParseNet(text, phase), TargetNamed("CpuFp32"));
    SetData(net.blob("x"), Values(size_t{6} * kItems, 1));
    net.Forward();
    const Values y = DataOf(net.blob("y"));
    for (size_t i = 0; i < y.size(); ++i) ASSERT_EQ(y[i], y[i - i % 6]);
    EXPECT_NEAR(std::ranges::count(y, 0) / 6.0 / kItems, phase == TRAIN ? 0.2 : 0, 0.03);
    EXPECT_NEAR(std::ranges::max(y), phase == TRAIN ? 1.25 : 1, 1e-6);
  }
}

TEST(TransformerLayers, RefuseBadSettings) {
  const auto attention = [](const string& text) {
    return "type: 'Attention' attention_param { " + text + " }";
  };
  ExpectRefused({
      {attention("heads: 0"), {{1, 2, 3}}, "heads is 0"},
      {attention("heads: 2"), {{1, 2, 9}}, "queries, keys and values of 2 heads"},
      {attention(""), {{2, 3}}, "batch x tokens x channels"},
      {attention(""), {{1, 2, 3}, {3, 2}}, "does not broadcast to the scores' 1x1x2x2"},
      {attention(""), {{1, 2, 3}, {1, 2, 4}, {1, 2, 3}}, "same batch and channels"},
      {attention(""), {{1, 2, 3}, {1, 2, 3}, {1, 5, 3}}, "same batch and tokens"},
      {attention("shift: 1"), {{1, 2, 3}}, "need a window"},
      {attention("window: 2 shift: 2"), {{1, 2, 2, 3}}, "less than the window"},
      {attention("window: 2"), {{1, 2, 3}}, "batch x height x width x channels"},
      {"type: 'MatMul'", {{2, 3}, {2, 3}}, "a 2x3 matrix cannot multiply one of 2x3"},
      {"type: 'MatMul'", {{2, 1, 1}, {3, 1, 1}}, "must be equal, or 1"},
      {"type: 'MatMul'", {{2}, {2, 2}}, "two axes or more"},
      {"type: 'LayerNorm' layer_norm_param { num_axes: 2 }", {{2, 3}}, "num_axes is 2"},
      {"type: 'RMSNorm' rms_norm_param { eps: -1 }", {{2, 3}}, "eps is -1"},
      {"type: 'GroupNorm'", {{2, 48}}, "group is 32, which must divide"},
      {"type: 'DropPath' drop_path_param { ratio: 1 }", {{2}}, "ratio is 1"},
      {"type: 'Eltwise'", {{2, 3}, {3}}, "but for axes of size 1"},
      {"type: 'Tile'", {{2, 3}, {2, 4}}, "must be a multiple"},
  });
}

}  // namespace caffe
