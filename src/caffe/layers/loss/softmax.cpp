// Softmax, SoftmaxWithLoss and SoftmaxWithLossOHEM.
#include "caffe/ops/loss/softmax.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/softmax_layer.hpp"
#include "caffe/layers/softmax_loss_layer.hpp"
#include "caffe/layers/softmax_loss_ohem_layer.hpp"
#include "caffe/ops/loss/fork_loss.hpp"
#include "caffe/ops/movement/gather.hpp"

namespace caffe {

core::ClassAxes ScoreAxes(const core::Lowering& layer, int axis) {
  const core::Shape scores = layer.BottomShape();
  const auto axes = core::ClassAxes::Around(scores, scores.Axis(axis));
  if (layer.bottom_count() >= 2 && layer.BottomShape(1).count() != axes.samples()) {
    throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1),
                "; with the classes on axis ", axis, ", there must be ", axes.samples(), " labels");
  }
  return axes;
}

static void LowerSoftmax(core::Lowering& layer) {
  layer.MapBottom(core::Softmax{ScoreAxes(layer, layer.param().softmax_param().axis())});
}

core::LossDivisor ReadLossDivisor(const LossParameter& p, const core::ClassAxes& axes,
                                  LossParameter::NormalizationMode by_default) {
  LossParameter::NormalizationMode mode = p.has_normalization() ? p.normalization() : by_default;
  if (p.has_normalize() && !p.has_normalization()) {
    mode = p.normalize() ? LossParameter::VALID : LossParameter::BATCH_SIZE;
  }
  if (mode == LossParameter::PRE_FIXED) {
    const float given = p.pre_fixed_normalizer();
    if (!(given > 0 && std::isfinite(given)))
      throw Error("pre_fixed_normalizer is ", given, "; it must be positive");
    return {false, given};
  }
  const int64_t fixed = mode == LossParameter::FULL         ? axes.samples()
                        : mode == LossParameter::BATCH_SIZE ? axes.outer
                                                            : 1;
  return {mode == LossParameter::VALID, static_cast<double>(fixed)};
}

/// For each label, the targets of `loss` times that label's class_weighting.
static core::ValueId WeightedTargets(core::Lowering& layer, const core::SoftmaxLoss& loss) {
  constexpr int64_t kMostClasses = 4096;
  const auto& weights = layer.param().loss_param().class_weighting();
  const int64_t classes = loss.axes.classes;
  if (weights.size() != classes || classes > kMostClasses) {
    throw Error("class_weighting is given ", weights.size(), " times for ", classes,
                " classes; it needs one for each, and at most ", kMostClasses);
  }
  auto targets = std::make_shared<std::vector<double>>(classes * classes);
  for (int label = 0; label < classes; ++label) {
    for (int c = 0; c < classes; ++c)
      (*targets)[label * classes + c] = weights[label] * loss.Target<double>(c == label);
  }
  return layer.Emit(core::Constant{targets}, {}, {classes, classes});
}

static void LowerSoftmaxWithLoss(core::Lowering& layer) {
  const LossParameter& p = layer.param().loss_param();
  const core::ClassAxes axes = ScoreAxes(layer, layer.param().softmax_param().axis());
  if (!(p.label_smoothing() >= 0 && p.label_smoothing() <= 1)) {
    throw Error("label_smoothing is ", p.label_smoothing(), "; it must be from 0 to 1");
  }
  const core::SoftmaxLoss op{axes,
                             {p.has_ignore_label(), p.ignore_label()},
                             ReadLossDivisor(p, axes),
                             p.label_smoothing()};
  core::ValueId probabilities = core::kAbsent;
  if (p.weight_by_label_freqs()) {
    probabilities = EmitInfogainLoss(layer, axes, WeightedTargets(layer, op));
  } else {
    const core::Result scalar;
    const auto results =
        layer.EmitAll(op, {layer.Bottom(0), layer.Bottom(1)},
                      {scalar, {.shape = layer.BottomShape(), .optional = true}, scalar});
    layer.SetTop(0, results[core::SoftmaxLoss::kLoss]);
    probabilities = results[core::SoftmaxLoss::kProbabilities];
  }
  if (layer.top_count() >= 2) layer.SetTop(1, probabilities);
  if (layer.top_count() < 3) return;
  layer.SetTop(2, layer.Emit(core::LabelCost{axes, op.labels}, {probabilities, layer.Bottom(1)},
                             layer.BottomShape(1)));
}

REGISTER_OP_LAYER_CLASS(Softmax, LowerSoftmax);
REGISTER_OP_LAYER_CLASS(SoftmaxWithLoss, LowerSoftmaxWithLoss);
REGISTER_OP_LAYER_CLASS(SoftmaxWithLossOHEM, LowerSoftmaxWithLoss);

}  // namespace caffe
