// Layers over class scores.
#include "caffe/layers/accuracy_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/softmax_layer.hpp"
#include "caffe/layers/softmax_loss_layer.hpp"
#include "caffe/ops/softmax.hpp"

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

core::LossDivisor ReadLossDivisor(const LossParameter& p, const core::ClassAxes& axes) {
  LossParameter::NormalizationMode mode = p.normalization();
  if (p.has_normalize() && !p.has_normalization()) {
    mode = p.normalize() ? LossParameter::VALID : LossParameter::BATCH_SIZE;
  }
  const int64_t fixed = mode == LossParameter::FULL         ? axes.samples()
                        : mode == LossParameter::BATCH_SIZE ? axes.outer
                                                            : 1;
  return {mode == LossParameter::VALID, static_cast<double>(fixed)};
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
  const core::Result scalar;
  const auto results = layer.EmitAll(op, {layer.Bottom(0), layer.Bottom(1)},
                                     {scalar, {layer.BottomShape()}, scalar});
  for (int i = 0; i < layer.top_count(); ++i) layer.SetTop(i, results[i]);
}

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

REGISTER_OP_LAYER(Softmax, LowerSoftmax);
REGISTER_OP_LAYER(SoftmaxWithLoss, LowerSoftmaxWithLoss);
REGISTER_OP_LAYER(Accuracy, LowerAccuracy);

}  // namespace caffe
