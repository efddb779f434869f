// RNN and LSTM, unrolled in time: one matrix product for the inputs of all steps, and for each
// step a product with the previous output and a cell.
#include "caffe/base/limits.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/lstm_layer.hpp"
#include "caffe/layers/rnn_layer.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/movement/gather.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/ops/recurrent.hpp"

namespace caffe {
namespace {

using core::Shape;
using core::ValueId;

/// What RNN and LSTM have in common. The last `states` bottoms and tops are the states.
class Unrolling {
 public:
  Unrolling(core::Lowering& layer, int gates, int states)
      : layer_(layer),
        settings_(layer.param().recurrent_param()),
        first_state_(layer.bottom_count() - states),
        width_(RequireOutputs(settings_.num_output())),
        gate_width_(gates * width_) {
    ReadShapes();
    const ValueId drive = Drive();
    flags_ = layer.Bottom(1);
    feedback_weights_ = Weights(gate_width_, width_);
    drives_ = layer.EmitAll(core::Slice{0, std::vector<int64_t>(steps_, streams_)}, {drive},
                            std::vector<core::Result>(steps_, {{streams_, gate_width_}}));
  }

  int64_t steps() const { return steps_; }
  core::TimeStep At(int64_t step) const { return {step, streams_, width_}; }
  Shape state_shape() const { return {streams_, width_}; }

  /// A cell's drive, feedback and flags.
  std::vector<ValueId> CellInputs(int64_t step, ValueId old_h) {
    return {drives_[step], Multiply(old_h, feedback_weights_), flags_};
  }

  // As in Caffe, no gradient passes through a state, in or out.
  ValueId FirstState(int index) {
    return layer_.Emit(core::View{.detach = true}, {layer_.Bottom(first_state_ + index)},
                       state_shape());
  }
  void SetLastState(int index, ValueId state) {
    layer_.SetTop(1 + index,
                  layer_.Emit(core::View{.detach = true}, {state}, {1, streams_, width_}));
  }

  /// The outputs of all steps, as one matrix.
  ValueId Join(const std::vector<ValueId>& outputs) {
    return layer_.Emit(core::Concat{0, std::vector<int64_t>(steps_, streams_)}, outputs,
                       {steps_ * streams_, width_});
  }
  void SetOutput(ValueId y) { layer_.SetTop(0, layer_.Reshaped(y, {steps_, streams_, width_})); }

  /// x times the next of the layer's blobs, plus the one after that.
  ValueId Project(ValueId x, int64_t outputs) {
    const ValueId weights = Weights(outputs, layer_.shape(x)[1]);
    return Multiply(x, weights, layer_.Param(params_++, {outputs}, settings_.bias_filler()));
  }

 private:
  bool has_static_input() const { return first_state_ == 3; }

  void ReadShapes() {
    const Shape x = layer_.BottomShape(0);
    if (x.rank() < 2 || x[0] == 0) {
      throw Error(layer_.DescribeBottom(0),
                  "; it must be steps x streams x ..., with a step or more");
    }
    if (x[0] > core::kMostLayers) {
      throw Error(layer_.DescribeBottom(0), "; the limit is ", core::kMostLayers, " steps");
    }
    steps_ = x[0];
    streams_ = x[1];
    RequireShape(1, {steps_, streams_}, "the continuation flags");
    for (int i = first_state_; i < layer_.bottom_count(); ++i) {
      RequireShape(i, {1, streams_, width_}, "a state");
    }
    if (has_static_input() && layer_.BottomShape(2).batch() != streams_) {
      throw Error(layer_.DescribeBottom(2), "; the static input needs an item for each of the ",
                  streams_, " streams");
    }
  }

  void RequireShape(int bottom, const Shape& needed, const char* role) const {
    if (layer_.BottomShape(bottom) == needed) return;
    throw Error(layer_.DescribeBottom(0), " and ", layer_.DescribeBottom(bottom), "; ", role,
                " must be ", needed);
  }

  /// What the inputs add to the gates, with a row for each step and stream.
  ValueId Drive() {
    const Shape rows{steps_ * streams_, layer_.BottomShape(0).count(2)};
    const ValueId drive = Project(layer_.Reshaped(layer_.Bottom(0), rows), gate_width_);
    if (!has_static_input()) return drive;
    const Shape fixed{streams_, layer_.BottomShape(2).count(1)};
    const ValueId once =
        Multiply(layer_.Reshaped(layer_.Bottom(2), fixed), Weights(gate_width_, fixed[1]));
    const core::Tile every_step{1, steps_, streams_ * gate_width_};
    return layer_.Map(core::WeightedSum{},
                      {drive, layer_.Emit(every_step, {once}, layer_.shape(drive))});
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
  int64_t width_, gate_width_;
  int64_t steps_ = 0, streams_ = 0;
  int params_ = 0;
  ValueId flags_ = core::kAbsent, feedback_weights_ = core::kAbsent;
  std::vector<ValueId> drives_;
};

void LowerRNN(core::Lowering& layer) {
  Unrolling net(layer, /*gates=*/1, /*states=*/1);
  ValueId h = net.FirstState(0);
  std::vector<ValueId> hidden;
  for (int64_t step = 0; step < net.steps(); ++step) {
    h = layer.Map(core::RnnCell{net.At(step)}, net.CellInputs(step, h));
    hidden.push_back(h);
  }
  const ValueId projected = net.Project(net.Join(hidden), net.state_shape()[1]);
  net.SetOutput(EmitFormula(layer, Tanh(ElementsOf(layer, projected)), layer.shape(projected)));
  net.SetLastState(0, h);
}

void LowerLSTM(core::Lowering& layer) {
  Unrolling net(layer, core::LstmCell::kGates, /*states=*/2);
  ValueId h = net.FirstState(0);
  ValueId c = net.FirstState(1);
  std::vector<ValueId> outputs;
  for (int64_t step = 0; step < net.steps(); ++step) {
    std::vector<ValueId> inputs = net.CellInputs(step, h);
    inputs.push_back(c);
    const core::Result state{net.state_shape()};
    const auto results = layer.EmitAll(core::LstmCell{net.At(step)}, inputs, {state, state});
    h = results[core::LstmCell::kH];
    c = results[core::LstmCell::kC];
    outputs.push_back(h);
  }
  net.SetOutput(net.Join(outputs));
  net.SetLastState(0, h);
  net.SetLastState(1, c);
}

void LowerLSTMUnit(core::Lowering& layer) {
  const Shape c = layer.BottomShape(0);
  if (c.rank() != 3 || c[0] != 1) {
    throw Error(layer.DescribeBottom(0), "; the old cell must be 1 x streams x units");
  }
  const Shape gates{1, c[1], core::LstmCell::kGates * c[2]};
  const Shape flags{1, c[1]};
  if (layer.BottomShape(1) != gates || layer.BottomShape(2) != flags) {
    throw Error(layer.DescribeBottom(1), " and ", layer.DescribeBottom(2), "; for a ", c,
                " cell, the gates must be ", gates, " and the continuation flags ", flags);
  }
  const auto results =
      layer.EmitAll(core::LstmCell{{0, c[1], c[2]}},
                    {layer.Bottom(1), core::kAbsent, layer.Bottom(2), layer.Bottom(0)}, {{c}, {c}});
  layer.SetTop(0, results[core::LstmCell::kC]);
  layer.SetTop(1, results[core::LstmCell::kH]);
}

}  // namespace

REGISTER_OP_LAYER_CLASS(LSTM, LowerLSTM);
REGISTER_OP_LAYER_CLASS(LSTMUnit, LowerLSTMUnit);
REGISTER_OP_LAYER_CLASS(RNN, LowerRNN);

}  // namespace caffe
