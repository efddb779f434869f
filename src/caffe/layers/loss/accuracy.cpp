// Accuracy, and the scores of segmentation.
#include "caffe/layers/accuracy_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/loss/targets.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe {

static void LowerAccuracy(core::Lowering& layer) {
  const AccuracyParameter& p = layer.param().accuracy_param();
  const core::ClassAxes axes = ScoreAxes(layer, p.axis());
  if (p.top_k() == 0 || p.top_k() > axes.classes) {
    throw Error("top_k is ", p.top_k(), "; it must be from 1 to the number of classes, ",
                axes.classes);
  }
  const core::Accuracy op{
      axes, {p.has_ignore_label(), p.ignore_label()}, static_cast<int>(p.top_k())};
  const core::Result overall;
  const core::Result per_class{.shape = {axes.classes}, .optional = true};
  const auto results = layer.EmitAll(op, {layer.Bottom(0), layer.Bottom(1)}, {overall, per_class});
  for (int i = 0; i < layer.top_count(); ++i) layer.SetTop(i, results[i]);
}

static core::ValueId EmitClassCounts(core::Lowering& layer, const core::ClassCounts& op) {
  return layer.Emit(op, {layer.Bottom(0), layer.Bottom(1)},
                    {core::ClassCounts::kRows, op.axes.classes});
}

/// Its top is the counts, which a test adds up over all its batches before it divides.
static void LowerMeanIoU(core::Lowering& layer) {
  const AccuracyParameter& p = layer.param().accuracy_param();
  layer.SetTop(0, EmitClassCounts(layer, {ScoreAxes(layer, p.axis()),
                                          {p.has_ignore_label(), p.ignore_label()}}));
}

static void LowerSegAccuracy(core::Lowering& layer) {
  using Counts = core::ClassCounts;
  const auto& ignored = layer.param().seg_accuracy_param().ignore_label();
  if (ignored.size() > 1) throw Error("ignore_label is given ", ignored.size(), " times; give one");
  const core::ClassAxes axes = ScoreAxes(layer, 1);
  const int label = ignored.empty() ? ImageDataParameter().ignore_label() : ignored[0];
  const core::ValueId counts =
      EmitClassCounts(layer, {axes, {!ignored.empty() || label >= axes.classes, label}});
  const auto each = core::Extent::PerChannel(axes.classes);
  const auto row = [&](int index) { return Expr({counts, each, index * axes.classes}); };
  const auto ratio = [](const Expr& a, const Expr& b) { return Select(b > 0, a / b, 0); };
  const auto sum = [&](const Expr& terms) { return EmitSum(layer, terms, each); };
  const Expr hits = row(Counts::kHits);
  const auto class_mean = [&](const Expr& whole) {
    return ratio(sum(ratio(hits, whole)), sum(whole > 0));
  };
  std::vector<core::ValueId> scores;
  for (const Expr& score : {ratio(sum(hits), sum(row(Counts::kLabelled))),
                            class_mean(row(Counts::kLabelled)), class_mean(row(Counts::kEither))}) {
    scores.push_back(EmitFormula(layer, score, {1, 1, 1, 1}));
  }
  layer.SetTop(0, layer.Emit(core::Concat{3, {1, 1, 1}}, scores, {1, 1, 1, 3}));
}

REGISTER_OP_LAYER_CLASS(Accuracy, LowerAccuracy);
REGISTER_LAYER_TYPE(MeanIoU, LowerMeanIoU, {.bottoms = 2, .tops = 1, .differentiable = 0});
REGISTER_LAYER_TYPE(SegAccuracy, LowerSegAccuracy, {.bottoms = 2, .tops = 1, .differentiable = 0});

}  // namespace caffe
