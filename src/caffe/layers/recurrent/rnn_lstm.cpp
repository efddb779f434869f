// RNN, LSTM and GRU: one matrix product for the inputs of all steps, and then a Recurrence.
#include "caffe/base/limits.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/gru_layer.hpp"
#include "caffe/layers/lstm_layer.hpp"
#include "caffe/layers/rnn_layer.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/ops/recurrent.hpp"

namespace caffe {
namespace {

using core::Expr;
using core::Recurrence;
using core::Shape;
using core::ValueId;

/// What the recurrent layers have in common. The last bottoms and tops are the states.
class RecurrentLowering {
 public:
  RecurrentLowering(core::Lowering& layer, Recurrence::Cell cell)
      : layer_(layer),
        settings_(layer.param().recurrent_param()),
        first_state_(layer.bottom_count() - (layer.top_count() - 1)),
        op_{.cell = cell, .width = RequireOutputs(settings_.num_output())} {
    ReadShapes();
  }

  /// Sets the tops of the states, and returns h, with a row for each step and stream.
  ValueId Recur() {
    const ValueId drive = Drive();
    std::vector<ValueId> inputs = {drive, Weights(learned_sums(), op_.width), layer_.Bottom(1)};
    for (int i = first_state_; i < layer_.bottom_count(); ++i) inputs.push_back(layer_.Bottom(i));
    if (is_gru()) SeparateFeedback(inputs);
    const Shape rows{op_.steps * op_.streams, op_.width};
    const auto if_read = [](const Shape& shape) { return core::Result{shape, {}, true}; };
    const std::vector<ValueId> results =
        layer_.EmitAll(op_, inputs,
                       {{rows},
                        {state_shape()},
                        {.shape = state_shape(), .optional = op_.cell == Recurrence::Cell::kTanh},
                        if_read(layer_.shape(inputs[Recurrence::kDrive])),
                        if_read(rows),
                        if_read(rows)});
    for (int top = 1; top < layer_.top_count(); ++top) layer_.SetTop(top, results[top]);
    return results[Recurrence::kH];
  }

  void SetOutput(ValueId y) {
    layer_.SetTop(0, layer_.Reshaped(y, {op_.steps, op_.streams, op_.width}));
  }

  /// x times the next of the layer's blobs, plus the one after that.
  ValueId Project(ValueId x, int64_t outputs) {
    const ValueId weights = Weights(outputs, layer_.shape(x)[1]);
    return Multiply(x, weights, layer_.Param(params_++, {outputs}, settings_.bias_filler()));
  }

 private:
  bool has_static_input() const { return first_state_ == 3; }
  Shape state_shape() const { return {1, op_.streams, op_.width}; }

  bool is_gru() const { return op_.cell == Recurrence::Cell::kGru; }
  /// The rows of the layer's weights.
  int64_t learned_sums() const { return (is_gru() ? 3 : op_.gates()) * op_.width; }

  /// A GRU's reset gate multiplies only what h adds to the candidate, so that is a sum of its own,
  /// with the layer's last blob as its bias.
  void SeparateFeedback(std::vector<ValueId>& inputs) {
    const int64_t width = op_.width, rows = op_.steps * op_.streams;
    const ValueId bias = layer_.Param(params_++, {width}, settings_.bias_filler());
    ValueId &drive = inputs[Recurrence::kDrive], &weights = inputs[Recurrence::kWeights];
    const ValueId biases = Expand(layer_, layer_.Reshaped(bias, {1, width}), {rows, width});
    drive = layer_.Emit(core::Concat{1, {3 * width, width}}, {drive, biases}, {rows, 4 * width});
    const std::vector<ValueId> parts = layer_.EmitAll(core::Slice{0, {2 * width, width}}, {weights},
                                                      {{{2 * width, width}}, {{width, width}}});
    weights = layer_.Emit(core::Concat{0, {2 * width, width, width}},
                          {parts[0], core::kAbsent, parts[1]}, {4 * width, width});
    if (inputs.size() > Recurrence::kFirstH) inputs.push_back(inputs[Recurrence::kFirstH]);
  }

  void ReadShapes() {
    const Shape x = layer_.BottomShape(0);
    if (x.rank() < 2 || x[0] == 0) {
      throw Error(layer_.DescribeBottom(0),
                  "; it must be steps x streams x ..., with a step or more");
    }
    if (x[0] > core::kMostLayers) {
      throw Error(layer_.DescribeBottom(0), "; the limit is ", core::kMostLayers, " steps");
    }
    op_.steps = x[0];
    op_.streams = x[1];
    RequireShape(1, {op_.steps, op_.streams}, "the continuation flags");
    for (int i = first_state_; i < layer_.bottom_count(); ++i) {
      RequireShape(i, state_shape(), "a state");
    }
    if (has_static_input() && layer_.BottomShape(2).batch() != op_.streams) {
      throw Error(layer_.DescribeBottom(2), "; the static input needs an item for each of the ",
                  op_.streams, " streams");
    }
  }

  void RequireShape(int bottom, const Shape& needed, const char* role) const {
    if (layer_.BottomShape(bottom) == needed) return;
    throw Error(layer_.DescribeBottom(0), " and ", layer_.DescribeBottom(bottom), "; ", role,
                " must be ", needed);
  }

  /// What the inputs add to the gates, with a row for each step and stream.
  ValueId Drive() {
    const Shape rows{op_.steps * op_.streams, layer_.BottomShape(0).count(2)};
    const int64_t sums = learned_sums();
    const ValueId drive = Project(layer_.Reshaped(layer_.Bottom(0), rows), sums);
    if (!has_static_input()) return drive;
    const Shape fixed{op_.streams, layer_.BottomShape(2).count(1)};
    const ValueId once =
        Multiply(layer_.Reshaped(layer_.Bottom(2), fixed), Weights(sums, fixed[1]));
    const ValueId by_step = layer_.Reshaped(drive, {op_.steps, op_.streams * sums});
    return layer_.Reshaped(EmitScaleAndBias(layer_, by_step, 1, 2, core::kAbsent, once),
                           layer_.shape(drive));
  }

  ValueId Weights(int64_t outputs, int64_t inputs) {
    return layer_.Param(params_++, {outputs, inputs}, settings_.weight_filler());
  }

  ValueId Multiply(ValueId x, ValueId weights, ValueId bias = core::kAbsent) {
    return layer_.Emit(core::InnerProduct{}, {x, weights, bias},
                       {layer_.shape(x)[0], layer_.shape(weights)[0]});
  }

  core::Lowering& layer_;
  const RecurrentParameter& settings_;
  int first_state_;
  Recurrence op_;
  int params_ = 0;
};

void LowerRNN(core::Lowering& layer) {
  RecurrentLowering rnn(layer, Recurrence::Cell::kTanh);
  const ValueId h = rnn.Recur();
  const ValueId projected = rnn.Project(h, layer.shape(h)[1]);
  rnn.SetOutput(EmitFormula(layer, Tanh(ElementsOf(layer, projected)), layer.shape(projected)));
}

void LowerLSTM(core::Lowering& layer) {
  RecurrentLowering lstm(layer, Recurrence::Cell::kLstm);
  lstm.SetOutput(lstm.Recur());
}

void LowerGRU(core::Lowering& layer) {
  RecurrentLowering gru(layer, Recurrence::Cell::kGru);
  gru.SetOutput(gru.Recur());
}

void LowerLSTMUnit(core::Lowering& layer) {
  const Shape c = layer.BottomShape(0);
  if (c.rank() != 3 || c[0] != 1) {
    throw Error(layer.DescribeBottom(0), "; the old cell must be 1 x streams x units");
  }
  enum Gate { kInput, kForget, kOutput, kCandidate, kGates };
  const Shape gates{1, c[1], kGates * c[2]};
  const Shape flags{1, c[1]};
  if (layer.BottomShape(1) != gates || layer.BottomShape(2) != flags) {
    throw Error(layer.DescribeBottom(1), " and ", layer.DescribeBottom(2), "; for a ", c,
                " cell, the gates must be ", gates, " and the continuation flags ", flags);
  }
  const Shape units{c[1], c[2]};
  const std::vector<ValueId> sums =
      layer.EmitAll(core::Slice{1, std::vector<int64_t>(kGates, c[2])},
                    {layer.Reshaped(layer.Bottom(1), {c[1], gates[2]})},
                    std::vector<core::Result>(kGates, {units}));
  const auto sum = [&](Gate gate) { return ElementsOf(layer, sums[gate]); };
  const Expr flag({layer.Bottom(2), {c[1], 1, 1}});
  const Expr old_c = ElementsOf(layer, layer.Reshaped(layer.Bottom(0), units));
  const ValueId new_c =
      EmitFormula(layer,
                  Sigmoid(sum(kForget)) * Select(Equal(flag, 0), 0, flag * old_c) +
                      Sigmoid(sum(kInput)) * Tanh(sum(kCandidate)),
                  units);
  const ValueId h =
      EmitFormula(layer, Sigmoid(sum(kOutput)) * Tanh(ElementsOf(layer, new_c)), units);
  layer.SetTop(0, layer.Reshaped(new_c, c));
  layer.SetTop(1, layer.Reshaped(h, c));
}

}  // namespace

REGISTER_OP_LAYER_CLASS(GRU, LowerGRU);
REGISTER_OP_LAYER_CLASS(LSTM, LowerLSTM);
REGISTER_OP_LAYER_CLASS(LSTMUnit, LowerLSTMUnit);
REGISTER_OP_LAYER_CLASS(RNN, LowerRNN);

}  // namespace caffe
