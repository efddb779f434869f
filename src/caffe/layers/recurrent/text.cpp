// The forks' layers that read text: CTC's loss and decoder, and what leads up to them.
#include "caffe/base/limits.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/loss/ctc.hpp"
#include "caffe/ops/loss/targets.hpp"
#include "caffe/ops/random.hpp"
#include "caffe/ops/recurrent.hpp"

namespace caffe {

/// Continuation flags by which every stream starts afresh.
static core::ValueId EmitFreshStart(core::Lowering& layer, int64_t steps, int64_t streams) {
  if (steps < 1 || steps > core::kMostLayers || streams < 1 || streams > core::kLargestBatch) {
    throw Error("there are ", steps, " steps and ", streams,
                " streams; the steps must be from 1 to ", core::kMostLayers,
                ", and the streams from 1 to ", core::kLargestBatch);
  }
  const core::ValueId ones = layer.Emit(core::Fill{.offset = 1}, {}, {steps, streams});
  std::vector<double> by_step(steps, 1);
  by_step[0] = 0;
  const Expr goes_on({EmitConstant(layer, std::move(by_step), {steps}), {steps, 1, 1}});
  return EmitFormula(layer, ElementsOf(layer, ones) * goes_on, {steps, streams});
}

static void LowerContinuationIndicator(core::Lowering& layer) {
  const ContinuationIndicatorParameter& p = layer.param().continuation_indicator_param();
  layer.SetTop(0, EmitFreshStart(layer, p.time_step(), p.batch_size()));
}

/// An LSTM whose blobs come in another order, and whose streams start afresh in each pass.
static void LowerLstm(core::Lowering& layer) {
  const LstmParameter& p = layer.param().lstm_param();
  if (layer.training() && p.clipping_threshold() > 0)
    throw Error("training does not support clipping_threshold; use the solver's clip_gradients");
  const core::Shape x = layer.BottomShape();
  const int axis = x.rank() == 3 && !p.has_batch_size() ? 2 : 1;
  const int64_t streams = axis == 2 ? x[1] : p.batch_size();
  if (x.rank() < 2 || streams == 0 || x.count(0, axis) % streams != 0) {
    throw Error(layer.DescribeBottom(), "; it must be steps x streams x values, or have a row for ",
                "each step of each of batch_size streams");
  }
  const int64_t rows = x.count(0, axis), width = RequireOutputs(p.num_output());
  const core::Recurrence op{core::Recurrence::Cell::kLstm, rows / streams, streams, width};
  const core::Shape sums{rows, op.gates() * width}, units{rows, width}, state{1, streams, width};
  const core::ValueId from_x = layer.Param(0, {sums[1], x.count(axis)}, p.weight_filler());
  const core::ValueId from_h = layer.Param(1, {sums[1], width}, p.weight_filler());
  const core::ValueId bias = layer.Param(2, {sums[1]}, p.bias_filler());
  const core::ValueId drive =
      layer.Emit(core::InnerProduct{},
                 {layer.Reshaped(layer.Bottom(), {rows, x.count(axis)}), from_x, bias}, sums);
  const core::ValueId zeros = layer.Emit(core::Fill{}, {}, state);
  const auto results = layer.EmitAll(
      op, {drive, from_h, EmitFreshStart(layer, op.steps, streams), zeros, zeros},
      {{units}, {state}, {state}, {sums, {}, true}, {units, {}, true}, {units, {}, true}});
  layer.SetTop(0, layer.Reshaped(results[op.kH], x.Slice(0, axis).Join({width})));
}

/// Returns the shape of the scores, whose last axis holds the classes.
static core::Shape SequenceScores(const core::Lowering& layer, int blank, const char* order) {
  const core::Shape scores = layer.BottomShape();
  if (scores.rank() < 3 || scores.count() == 0)
    throw Error(layer.DescribeBottom(), "; it must be ", order, " x classes");
  if (blank < 0 || blank >= scores.count(2))
    throw Error("the blank is ", blank, ", but there are ", scores.count(2), " classes");
  return {scores[0], scores[1], scores.count(2)};
}

/// The length of the rows of labels in bottom 1.
static int64_t LabelsOfStreams(const core::Lowering& layer, int64_t streams) {
  if (layer.BottomShape(1).batch() == streams) return layer.BottomShape(1).count(1);
  throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1), "; there must be ",
              streams, " rows of labels, one for each stream");
}

static void LowerCtcLoss(core::Lowering& layer) {
  const CtcLossParameter& p = layer.param().ctc_loss_param();
  const core::Shape x = SequenceScores(layer, p.blank_label(), "steps x streams");
  if ((p.time_step() > 0 && p.time_step() != x[0]) ||
      (p.alphabet_size() > 0 && p.alphabet_size() != x[2])) {
    throw Error(layer.DescribeBottom(), ", but time_step is ", p.time_step(), " and alphabet_size ",
                p.alphabet_size());
  }
  const core::CtcCosts op{x[0], x[1], x[2], LabelsOfStreams(layer, x[1]), p.blank_label()};
  const core::Shape rows{x[0] * x[1], x[2]};
  const core::ValueId log_p =
      layer.Emit(core::LogSoftmax{core::ClassAxes::Around(rows, 1)}, {layer.Bottom()}, rows);
  const auto found =
      layer.EmitAll(op, {Detached(layer, log_p), layer.Bottom(1)}, {{{x[1]}}, {rows}});
  const Expr mean = EmitSum(layer, ElementsOf(layer, found[op.kCosts]) / static_cast<double>(x[1]),
                            core::Extent::Of({x[1]}));
  // As in the fork, the loss is the streams' mean, but its gradient that of their sum.
  layer.SetTop(0, WithGradient(layer, mean, log_p, found[op.kSlopes]));
}

static void LowerCtcGreedyDecoder(core::Lowering& layer) {
  const CTCDecoderParameter& p = layer.param().ctc_decoder_param();
  const int64_t classes = SequenceScores(layer, 0, "steps x streams")[2];
  const auto blank = static_cast<int>(p.blank_index() + (p.blank_index() < 0 ? classes : 0));
  const core::Shape x = SequenceScores(layer, blank, "steps x streams");
  const bool has_ends = layer.bottom_count() == 2;
  if (has_ends && layer.BottomShape(1).count() != x[0] * x[1]) {
    throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1),
                "; each step of each stream needs an indicator");
  }
  const core::CtcDecode op{
      x[0], x[1], x[2], /*streams_first=*/false, blank, p.ctc_merge_repeated()};
  layer.SetTop(0, layer.Emit(op, {layer.Bottom(), has_ends ? layer.Bottom(1) : core::kAbsent},
                             {x[1], x[0], 1, 1}));
}

static void LowerLabelsequenceAccuracy(core::Lowering& layer) {
  const int blank = layer.param().labelsequence_accuracy_param().blank_label();
  const core::Shape x = SequenceScores(layer, blank, "streams x steps");
  const core::CtcDecode decode{x[1], x[0], x[2], /*streams_first=*/true, blank, true};
  const core::ValueId decoded = layer.Emit(decode, {layer.Bottom(), core::kAbsent}, x.Slice(0, 2));
  layer.SetTop(0,
               layer.Emit(core::SequenceAccuracy{x[1], x[0], LabelsOfStreams(layer, x[0]), blank},
                          {decoded, layer.Bottom(1)}, {}));
}

REGISTER_LAYER_TYPE(ContinuationIndicator, LowerContinuationIndicator, {.bottoms = 0, .tops = 1});
REGISTER_LAYER_TYPE(CTCGreedyDecoder, LowerCtcGreedyDecoder,
                    {.bottoms = {1, 2}, .tops = 1, .differentiable = 0});
REGISTER_LAYER_TYPE(CtcLoss, LowerCtcLoss, {.bottoms = 2, .tops = 1, .differentiable = 1},
                    /*is_loss=*/true);
REGISTER_LAYER_TYPE(LabelsequenceAccuracy, LowerLabelsequenceAccuracy,
                    {.bottoms = 2, .tops = 1, .differentiable = 0});
REGISTER_LAYER_TYPE(Lstm, LowerLstm, {.bottoms = 1, .tops = 1});

}  // namespace caffe
