#include "caffe/layers/accuracy_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/loss/softmax.hpp"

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

REGISTER_OP_LAYER_CLASS(Accuracy, LowerAccuracy);

}  // namespace caffe
