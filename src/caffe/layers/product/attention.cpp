#include "caffe/ops/product/attention.hpp"

#include "caffe/layers/attention_layer.hpp"
#include "caffe/layers/common_lowering.hpp"

namespace caffe {
namespace {

using core::Attention;
using core::Shape;

/// The shapes of the queries, the keys and the values.
std::array<Shape, 3> ShapesOfTokens(const core::Lowering& layer, int sources) {
  const uint32_t heads = layer.param().attention_param().heads();
  if (heads == 0) throw Error("heads is 0; it must be at least 1");
  std::array<Shape, 3> shapes;
  for (int i = 0; i < 3; ++i) {
    Shape& shape = shapes[i] = layer.BottomShape(i % sources);
    if (shape.rank() < 3 || shape.count(1) == 0)
      throw Error(layer.DescribeBottom(i % sources), "; it must be batch x tokens x channels");
    int64_t& channels = shape[shape.rank() - 1];
    if (channels % (int64_t{heads} * 3 / sources) != 0) {
      throw Error(layer.DescribeBottom(i % sources), ", whose last axis cannot be cut into ",
                  sources == 1 ? "queries, keys and values of " : "", heads, " heads");
    }
    channels /= 3 / sources;
  }
  return shapes;
}

int64_t TokensOf(const Shape& shape) { return shape.count(1, shape.rank() - 1); }
int64_t WidthOf(const Shape& shape) { return shape[shape.rank() - 1]; }

void CheckWindow(const core::Lowering& layer, const std::array<Shape, 3>& shapes) {
  constexpr uint32_t kWidestWindow = 4096;
  const AttentionParameter& p = layer.param().attention_param();
  if (p.window() == 0) {
    if (p.shift() != 0 || p.relative_position_bias())
      throw Error("shift and relative_position_bias need a window");
    return;
  }
  if (p.window() > kWidestWindow || p.shift() >= p.window()) {
    throw Error("window is ", p.window(), " and shift ", p.shift(),
                "; the shift must be less than the window, and that at most ", kWidestWindow);
  }
  if (layer.bottom_count() % 2 == 0) throw Error("with a window, it takes no bottom of biases");
  for (int i = 0; i < layer.bottom_count(); ++i) {
    if (shapes[i].rank() == 4 && shapes[i].Slice(0, 3) == shapes[0].Slice(0, 3)) continue;
    throw Error(layer.DescribeBottom(i), "; with a window, all bottoms must be batch x height x ",
                "width x channels, of one height and width");
  }
}

core::ValueId BiasOfScores(core::Lowering& layer, const Shape& scores) {
  const int index = layer.bottom_count() - 1;
  Shape bias = layer.BottomShape(index);
  while (bias.rank() < scores.rank()) bias = Shape{1}.Join(bias);
  if (BroadcastShape(bias, scores) != scores) {
    throw Error(layer.DescribeBottom(index), ", which does not broadcast to the scores' ", scores,
                ": batch x heads x queries x keys");
  }
  return layer.Reshaped(layer.Bottom(index), bias);
}

void LowerAttention(core::Lowering& layer) {
  const AttentionParameter& p = layer.param().attention_param();
  const int sources = layer.bottom_count() >= 3 ? 3 : 1;
  const std::array<Shape, 3> shapes = ShapesOfTokens(layer, sources);
  const auto& [queries, keys, values] = shapes;
  if (keys[0] != queries[0] || WidthOf(keys) != WidthOf(queries)) {
    throw Error(layer.DescribeBottom(1), " but ", layer.DescribeBottom(0),
                "; keys and queries need the same batch and channels");
  }
  if (values[0] != keys[0] || TokensOf(values) != TokensOf(keys)) {
    throw Error(layer.DescribeBottom(2), " but ", layer.DescribeBottom(1),
                "; values and keys need the same batch and tokens");
  }
  CheckWindow(layer, shapes);
  if (!std::isfinite(p.scale())) throw Error("scale is ", p.scale(), "; it must be finite");
  const double depth = static_cast<double>(WidthOf(queries)) / p.heads();
  const Attention op{static_cast<int>(p.heads()), p.has_scale() ? p.scale() : 1 / std::sqrt(depth),
                     static_cast<int>(p.window()), static_cast<int>(p.shift())};

  std::vector<core::ValueId> inputs(Attention::kPositions + 1, core::kAbsent);
  for (int i = 0; i < sources; ++i) inputs[i] = ChannelsFirst(layer, layer.Bottom(i));
  if (layer.bottom_count() > sources) {
    inputs[Attention::kBias] =
        BiasOfScores(layer, {queries[0], op.heads, TokensOf(queries), TokensOf(keys)});
  }
  if (p.relative_position_bias()) {
    const int64_t side = 2 * op.window - 1;
    inputs[Attention::kPositions] = layer.Param(0, {side * side, op.heads}, ConstantFill(0));
  }
  Shape y = layer.shape(inputs[Attention::kQueries]);
  y[1] = WidthOf(values);
  const core::Result log_sums{
      {queries[0] * op.heads * TokensOf(queries)}, core::DType::kNone, true};
  layer.SetTop(0, ChannelsLast(layer, layer.EmitAll(op, inputs, {{y}, log_sums}).front()));
}

}  // namespace

REGISTER_OP_LAYER_CLASS(Attention, LowerAttention);

}  // namespace caffe
