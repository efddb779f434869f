// Softmax, and the losses that start with it.
#include "caffe/ops/loss/softmax.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/softmax_layer.hpp"
#include "caffe/layers/softmax_loss_layer.hpp"
#include "caffe/layers/softmax_loss_ohem_layer.hpp"
#include "caffe/ops/loss/fork_loss.hpp"
#include "caffe/ops/loss/targets.hpp"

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

ClassTargets ReadTargets(core::Lowering& layer, const core::ClassAxes& axes,
                         const core::LabelRule& rule) {
  const core::Shape shape = axes.shape();
  if (layer.BottomShape(1).count() != axes.samples()) {
    const core::ValueId given = Detached(layer, layer.Bottom(1));
    return {ElementsOf(layer, layer.Reshaped(given, shape)), 1};
  }
  const auto results = layer.EmitAll(core::OneHot{axes, rule}, {layer.Bottom(1)},
                                     {{shape}, {.shape = shape, .optional = true}});
  return {ElementsOf(layer, results[core::OneHot::kHot]),
          ElementsOf(layer, results[core::OneHot::kCounts])};
}

/// Like ScoreAxes, but bottom 1 may also hold soft labels.
static core::ClassAxes AxesOfScoresAndTargets(const core::Lowering& layer) {
  const int axis = layer.param().softmax_param().axis();
  const core::Shape scores = layer.BottomShape();
  const core::Shape given = layer.BottomShape(1);
  const int classes = scores.Axis(axis);
  const bool soft = given.count() == scores.count() && given.rank() > classes &&
                    given.Slice(0, classes + 1) == scores.Slice(0, classes + 1);
  return soft ? core::ClassAxes::Around(scores, classes) : ScoreAxes(layer, axis);
}

static Expr LogProbabilities(core::Lowering& layer, const core::ClassAxes& axes) {
  return ElementsOf(layer, layer.Emit(core::LogSoftmax{axes}, {layer.Bottom()}, axes.shape()));
}

/// The loss of `plain`, but with soft labels, class weights or a focal term.
static core::ValueId EmitGeneralCrossEntropy(core::Lowering& layer,
                                             const core::SoftmaxLoss& plain) {
  const LossParameter& p = layer.param().loss_param();
  const int64_t classes = plain.axes.classes;
  const core::Extent domain = core::Extent::Of(plain.axes.shape());
  const ClassTargets given = ReadTargets(layer, plain.axes, plain.labels);
  Expr weight = 1;
  if (p.weight_by_label_freqs()) {
    const auto& weights = p.class_weighting();
    if (weights.size() != classes) {
      throw Error("class_weighting is given ", weights.size(), " times for ", classes,
                  " classes; it needs one for each");
    }
    weight = PerChannel(layer, EmitConstant(layer, {weights.begin(), weights.end()}, {classes}));
  }
  Expr target = weight * given.probability;
  if (plain.smoothing != 0) {
    // What is spread is each sample's whole weight, which a sum over its classes gives.
    const Expr mass = ElementsOf(
        layer,
        layer.Map(core::ClassSum{plain.axes}, {EmitFormula(layer, target, plain.axes.shape())}));
    target = (1.0 - plain.smoothing) * target + plain.Target<double>(false) * mass;
  }
  const Expr log_p = LogProbabilities(layer, plain.axes);
  constexpr double kLeastRest = 1e-12;  // Keeps the gradient finite where p rounds to 1.
  const Expr focus =
      p.focal_gamma() == 0 ? 1 : Pow(Clamp(-Expm1(log_p), kLeastRest, 1), p.focal_gamma());
  const Expr sum = EmitSum(layer, Select(Equal(target, 0), 0, -target * focus * log_p), domain);
  const Expr divisor =
      plain.divisor.by_counted ? EmitSum(layer, given.probability, domain) : plain.divisor.fixed;
  return EmitFormula(layer, sum / Select(divisor > 1, divisor, 1), {});
}

static void LowerSoftmaxWithLoss(core::Lowering& layer) {
  const LossParameter& p = layer.param().loss_param();
  const core::ClassAxes axes = layer.top_count() < 3
                                   ? AxesOfScoresAndTargets(layer)
                                   : ScoreAxes(layer, layer.param().softmax_param().axis());
  if (!(p.label_smoothing() >= 0 && p.label_smoothing() <= 1)) {
    throw Error("label_smoothing is ", p.label_smoothing(), "; it must be from 0 to 1");
  }
  if (p.focal_gamma() < 0) throw Error("focal_gamma is ", p.focal_gamma(), "; use 0 or more");
  const core::SoftmaxLoss op{axes,
                             {p.has_ignore_label(), p.ignore_label()},
                             ReadLossDivisor(p, axes),
                             p.label_smoothing()};
  core::ValueId probabilities = core::kAbsent;
  if (p.weight_by_label_freqs() || p.focal_gamma() != 0 ||
      layer.BottomShape(1).count() != axes.samples()) {
    layer.SetTop(0, EmitGeneralCrossEntropy(layer, op));
    probabilities = layer.Map(core::Softmax{axes}, {Detached(layer, layer.Bottom())});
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

/// 1 less the mean over the classes of their soft Dice coefficients in the whole batch.
static void LowerDiceLoss(core::Lowering& layer) {
  const LossParameter& p = layer.param().loss_param();
  const double smoothing = p.dice_smoothing();
  if (smoothing <= 0) throw Error("dice_smoothing is ", smoothing, "; it must be positive");
  const core::ClassAxes axes = AxesOfScoresAndTargets(layer);
  const core::Extent domain = core::Extent::Of(axes.shape());
  const auto each = core::Extent::PerChannel(axes.classes);
  const ClassTargets given = ReadTargets(layer, axes, {p.has_ignore_label(), p.ignore_label()});
  const Expr found = Exp(LogProbabilities(layer, axes));
  const Expr shared = EmitSum(layer, found * given.probability, domain, each);
  const Expr both = EmitSum(layer, found * given.counts + given.probability, domain, each);
  const Expr lack = 1 - (2 * shared + smoothing) / (both + smoothing);
  layer.SetTop(0, EmitSum(layer, lack / static_cast<double>(axes.classes), each).operand().id);
}

REGISTER_LAYER_TYPE(DiceLoss, LowerDiceLoss, {.bottoms = 2, .tops = 1, .differentiable = 1},
                    /*is_loss=*/true);
REGISTER_OP_LAYER_CLASS(Softmax, LowerSoftmax);
REGISTER_OP_LAYER_CLASS(SoftmaxWithLoss, LowerSoftmaxWithLoss);
REGISTER_OP_LAYER_CLASS(SoftmaxWithLossOHEM, LowerSoftmaxWithLoss);

}  // namespace caffe
