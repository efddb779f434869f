#include <gmock/gmock.h>

#include "caffe/test/support/layer_test.hpp"

namespace caffe {
namespace {

using testing::HasSubstr;

Formula JoinAlong(int axis) {
  return [=](const Tensors& parts, const Tensors&) {
    vector<int> shape = parts[0].shape;
    for (size_t i = 1; i < parts.size(); ++i) shape[axis] += parts[i].shape[axis];
    Tensor whole = Tensor::OfShape(shape);
    for (size_t i = 0; i < whole.values.size(); ++i) {
      vector<int> at = whole.Index(i);
      auto part = parts.begin();
      for (; at[axis] >= part->shape[axis]; ++part) at[axis] -= part->shape[axis];
      whole.values[i] = part->at(at);
    }
    return Tensors{whole};
  };
}

/// `ranges` are pairs of a start and a size.
Formula CutAlong(int axis, const vector<pair<int, int>>& ranges) {
  return [=](const Tensors& inputs, const Tensors&) {
    Tensors parts;
    for (const auto& [start, size] : ranges) {
      vector<int> shape = inputs[0].shape;
      shape[axis] = size;
      Tensor& part = parts.emplace_back(Tensor::OfShape(shape));
      for (size_t i = 0; i < part.values.size(); ++i) {
        vector<int> at = part.Index(i);
        at[axis] += start;
        part.values[i] = inputs[0].at(at);
      }
    }
    return parts;
  };
}

Formula SameValuesAs(const vector<int>& shape, size_t tops = 1) {
  return [=](const Tensors& inputs, const Tensors&) {
    return Tensors(tops, {shape, inputs[0].values});
  };
}

const vector<LayerCase> kRoutingCases = {
    {"ConcatChannels",
     "type: 'Concat'",
     {Reals({2, 16, 3, 5}), Reals({2, 8, 3, 5}), Reals({2, 64, 3, 5}), Reals({2, 24, 3, 5})},
     JoinAlong(1)},
    {"ConcatOddChannels",
     "type: 'Concat'",
     {Reals({2, 3, 4, 3}), Reals({2, 8, 4, 3}), Reals({2, 1, 4, 3})},
     JoinAlong(1)},
    {"ConcatBatches",
     "type: 'Concat' concat_param { concat_dim: 0 }",
     {Reals({1, 8, 2, 3}), Reals({3, 8, 2, 3})},
     JoinAlong(0)},
    {"ConcatLastAxis",
     "type: 'Concat' concat_param { axis: -1 }",
     {Reals({2, 8, 3, 2}), Reals({2, 8, 3, 5})},
     JoinAlong(3)},
    {"ConcatOneTwice",
     "type: 'Concat' bottom: 'x0' bottom: 'x0'",
     {Reals({3, 8})},
     [](const Tensors& x, const Tensors&) {
       return JoinAlong(1)({x[0], x[0]}, {});
     }},
    {"SliceChannels",
     "type: 'Slice' top: 'a' top: 'b' top: 'c' slice_param { slice_point: [16, 24] }",
     {Reals({2, 64, 3, 3})},
     CutAlong(1, {{0, 16}, {16, 8}, {24, 40}})},
    {"SliceRowsEvenly",
     "type: 'Slice' top: 'a' top: 'b' slice_param { axis: 2 }",
     {Reals({2, 3, 6, 5})},
     CutAlong(2, {{0, 3}, {3, 3}})},
    {"SliceOddChannels",
     "type: 'Slice' top: 'a' top: 'b' slice_param { slice_point: 3 }",
     {Reals({2, 8, 2, 3})},
     CutAlong(1, {{0, 3}, {3, 5}})},
    {"Split",
     "type: 'Split' top: 'a' top: 'b' top: 'c' top: 'd' top: 'e'",
     {Reals({2, 8, 3, 3})},
     SameValuesAs({2, 8, 3, 3}, 5)},
    {"SplitInThree",
     "type: 'Split' top: 'a' top: 'b' top: 'c'",
     {Reals({2, 5, 3, 3})},
     SameValuesAs({2, 5, 3, 3}, 3)},
    {"Flatten", "type: 'Flatten'", {Reals({2, 8, 3, 2})}, SameValuesAs({2, 48})},
    {"Reshape",
     "type: 'Reshape' reshape_param { shape { dim: [0, -1, 2, 3] } }",
     {Reals({2, 8, 3, 4})},
     SameValuesAs({2, 16, 2, 3})},
    {"FlattenAfterReshape",
     R"(
       layer { type: 'Reshape' bottom: 'x0' top: 'r' reshape_param { shape { dim: [2, 2] } axis: -3 num_axes: 1 } }
       layer { type: 'Flatten' bottom: 'r' top: 'y' flatten_param { axis: 0 end_axis: 2 } })",
     {Reals({2, 3, 4, 5})},
     SameValuesAs({12, 2, 5})},
};

/// Folds the inputs from the left.
Formula FoldInputs(const std::function<double(double, double, size_t)>& step) {
  return [=](const Tensors& inputs, const Tensors&) {
    Tensor y = inputs[0];
    for (size_t k = 1; k < inputs.size(); ++k) {
      for (size_t i = 0; i < y.values.size(); ++i)
        y.values[i] = step(y.values[i], inputs[k].values[i], k);
    }
    return Tensors{y};
  };
}

const vector<LayerCase> kEltwiseCases = {
    {"Sum", "type: 'Eltwise'", vector(2, Reals({2, 24, 5, 7})),
     FoldInputs([](double a, double b, size_t) { return a + b; })},
    {"WeightedSum", "type: 'Eltwise' eltwise_param { coeff: [2, -0.5, 3] }",
     vector(3, Reals({2, 3, 5, 7})),
     FoldInputs([](double a, double b, size_t k) { return k == 1 ? 2 * a - b / 2 : a + 3 * b; })},
    {"Product", "type: 'Eltwise' eltwise_param { operation: PROD }", vector(3, Reals({2, 8, 3, 3})),
     FoldInputs([](double a, double b, size_t) { return a * b; })},
    {"Max", "type: 'Eltwise' eltwise_param { operation: MAX }", vector(3, Reals({2, 16, 3, 5})),
     FoldInputs([](double a, double b, size_t) { return std::max(a, b); })},
};

}  // namespace

INSTANTIATE_LAYER_TESTS(Routing, kRoutingCases);
INSTANTIATE_LAYER_TESTS(Eltwise, kEltwiseCases);

TEST(EltwiseLayer, GivesATiedMaximumsGradientToTheSecondBottom) {
  TestNet net(ParseNet(R"(force_backward: true
      layer { type: 'Input' top: 'a' top: 'b' top: 'c' input_param { shape { dim: 2 } } }
      layer { type: 'Eltwise' bottom: ['a', 'b', 'c'] top: 'y' eltwise_param { operation: MAX } })"),
              TargetNamed("CpuFp32"));
  SetData(net.blob("a"), {1, 1});
  SetData(net.blob("b"), {1, 0});
  SetData(net.blob("c"), {1, 1});
  net.Forward();
  SetDiff(net.blob("y"), {3, 4});
  net.Backward();
  EXPECT_EQ(DiffOf(net.blob("a")), Values({0, 4}));
  EXPECT_EQ(DiffOf(net.blob("b")), Values({3, 0}));
  EXPECT_EQ(DiffOf(net.blob("c")), Values({0, 0}));
}

TEST(RoutingLayers, NameTheShapeOrSettingThatIsWrong) {
  const auto slice = [](const string& settings) {
    return SetUpError("type: 'Slice' top: 'a' top: 'b' slice_param { " + settings + " }", {{2, 5}});
  };
  const auto reshape = [](const string& settings) {
    return SetUpError("type: 'Reshape' reshape_param { " + settings + " }", {{2, 6}});
  };
  EXPECT_THAT(SetUpError("type: 'Concat'", {{2, 3, 4}, {2, 3, 5}}),
              HasSubstr("\"x1\" is 2x3x5 but"));
  EXPECT_THAT(SetUpError("type: 'Concat'", {{2, 3, 4}, {2}}), HasSubstr("only along axis 1"));
  EXPECT_THAT(SetUpError("type: 'Eltwise'", {{2, 3}, {3, 2}}), HasSubstr("need the same shape"));
  EXPECT_THAT(SetUpError("type: 'Eltwise' eltwise_param { coeff: 1 }", {{2}, {2}}),
              HasSubstr("1 values of coeff"));
  EXPECT_THAT(slice(""), HasSubstr("2 equal parts"));
  EXPECT_THAT(slice("slice_point: 6"), HasSubstr("slice_point is 6"));
  EXPECT_THAT(slice("slice_point: [1, 2]"), HasSubstr("2 values of slice_point"));
  EXPECT_THAT(reshape("shape { dim: [5, -1] }"), HasSubstr("12 elements do not fit"));
  EXPECT_THAT(reshape("shape { dim: [-1, -1] }"), HasSubstr("only one"));
  EXPECT_THAT(reshape("shape { dim: [0, 0, 0] }"), HasSubstr("keeps axis 2"));
  EXPECT_THAT(reshape("shape { dim: 12 } axis: 3"), HasSubstr("axis 3"));
  EXPECT_THAT(SetUpError("type: 'Flatten' top: 'x0'", {{2, 3, 4}}), HasSubstr("in place"));
  EXPECT_THAT(SetUpError("type: 'Reshape' top: 'x0' reshape_param { shape { dim: -1 } }", {{2, 3}}),
              HasSubstr("in place"));
}

}  // namespace caffe
