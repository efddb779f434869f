// The table-driven test of layers. To test a layer, add rows:
//
//   const vector<LayerCase> kExpCases = {
//       {"Default", "type: 'Exp'", {Reals({2, 3, 5, 7})}, Each([](double x) { return std::exp(x);
//       })},
//   };
//   INSTANTIATE_LAYER_TESTS(Exp, kExpCases);
//
// Each row runs twice on each of TestTargets(), with its outputs filled with NaN beforehand. Its
// tops, its parameters and all gradients are held against the Yardstick(), the tops against the
// row's formula, and the gradients against central differences taken in fp64. On tuned targets it
// also runs between identity convolutions, which hand it their own types and layouts.
#pragma once

#include "caffe/test/support/net_fixture.hpp"

namespace caffe {

/// An array in Caffe's order.
struct Tensor {
  vector<int> shape;
  Values values;

  /// All zeros.
  static Tensor OfShape(const vector<int>& shape);
  /// By row-major index. Indices left out are 0.
  double& at(const vector<int>& index) { return values[Offset(index)]; }
  double at(const vector<int>& index) const { return values[Offset(index)]; }
  size_t Offset(const vector<int>& index) const;
  /// The inverse of Offset.
  vector<int> Index(size_t offset) const;
};
using Tensors = vector<Tensor>;

struct TestInput {
  vector<int> shape;
  std::function<Values(size_t count, std::mt19937&)> draw;
  /// If not, its gradient is not looked at, and no identity layer comes after it.
  bool differentiable = true;
};

/// ExactValues in a range.
TestInput Reals(const vector<int>& shape, double low = -2, double high = 2);
/// Whole numbers from 0 to `classes` - 1, without a gradient.
TestInput Labels(const vector<int>& shape, int classes);
/// These values, without a gradient.
TestInput Given(const vector<int>& shape, const Values& values);

/// The first outputs, or all, from the inputs and the parameters of all layers in turn. It shares
/// no code with the layers.
using Formula = std::function<Tensors(const Tensors& inputs, const Tensors& params)>;
/// Applies a function to each element of input 0.
Formula Each(const std::function<double(double)>& function);

/// How often a pass runs the kernels of these names.
using StepCounts = map<string, int>;

struct LayerCase {
  string name;
  /// Several `layer { ... }`, or the inside of one. The inputs are called x0, x1 and so on. A
  /// single layer reads them all unless it names bottoms, and writes "y" unless it names tops.
  /// Parameters get random values, whatever their fillers.
  string layers;
  vector<TestInput> inputs;
  Formula formula = {};
  Phase phase = TRAIN;
  /// How many of the outputs, in the order in which they are written, get a gradient. With 0 there
  /// is no backward pass.
  int differentiable_outputs = std::numeric_limits<int>::max();
  /// Multiplies the target's tolerance, for long chains and functions that amplify rounding.
  double slack = 1;
  /// What a compiled forward and backward pass must run.
  StepCounts steps = {};
  /// The same for a lean net. Without it, the row does not run lean.
  StepCounts lean_steps = {};
  /// For a row that is only well-conditioned once it is fused.
  bool only_lean = false;
};

struct LayerTrial {
  std::shared_ptr<const LayerCase> row;
  TestTarget target;
};

/// Writes "Default_GpuBf16".
std::ostream& operator<<(std::ostream& out, const LayerTrial& trial);
vector<LayerTrial> OnEveryTarget(const vector<LayerCase>& rows);

class LayerTest : public testing::TestWithParam<LayerTrial> {};

/// The message of the error that setting up a net of these layers throws. `layers` is as in a row.
string SetUpError(const string& layers, const vector<vector<int>>& input_shapes);

}  // namespace caffe

#define INSTANTIATE_LAYER_TESTS(Prefix, rows)                                                    \
  INSTANTIATE_TEST_SUITE_P(Prefix, LayerTest, ::testing::ValuesIn(::caffe::OnEveryTarget(rows)), \
                           ::testing::PrintToStringParamName())
