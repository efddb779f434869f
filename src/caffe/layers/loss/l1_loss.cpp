// The forks' L1Loss, SmoothL1Loss and SmoothL1LossOHEM.
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/l1_loss_layer.hpp"
#include "caffe/layers/smooth_l1_loss_layer.hpp"
#include "caffe/layers/smooth_l1_loss_ohem_layer.hpp"
#include "caffe/ops/loss/fork_loss.hpp"
#include "caffe/ops/movement/transpose.hpp"
#include "caffe/ops/reduce.hpp"

namespace caffe {

/// `by_default` is the divisor if loss_param names none.
static void EmitHuberLoss(core::Lowering& layer, double knee,
                          LossParameter::NormalizationMode by_default) {
  using core::Reduce;
  std::vector<core::ValueId> inputs = {layer.Bottom()};
  for (int i = 1; i < layer.bottom_count(); ++i) {
    PairedItems(layer, i);
    inputs.push_back(layer.Bottom(i));
  }
  const core::Shape x = layer.BottomShape();
  const core::ClassAxes axes{x.batch(), x.channels(), x.pixels()};
  const double divisor = ReadLossDivisor(layer.param().loss_param(), axes,
                                         by_default)(static_cast<double>(axes.samples()));
  const core::ValueId costs = layer.Map(core::HuberCost{knee}, inputs);
  layer.SetTop(0, layer.Emit(Reduce{1, x.count(), Reduce::Term::kPlain, 1 / divisor}, {costs}, {}));
  if (layer.top_count() == 1) return;

  const core::Transpose channels_last{{axes.outer, axes.classes, axes.inner}, {0, 2, 1}};
  const core::ValueId rows =
      layer.Emit(channels_last, {Detached(layer, costs)}, channels_last.to());
  const core::Shape top =
      x.rank() == 4 ? core::Shape{x[0], 1, x[2], x[3]} : core::Shape{axes.outer, 1, axes.inner, 1};
  layer.SetTop(
      1, layer.Emit(Reduce{axes.samples(), axes.classes, Reduce::Term::kPlain, 1}, {rows}, top));
}

static double HuberKnee(const core::Lowering& layer) {
  const double sigma = layer.param().smooth_l1_loss_param().sigma();
  if (!(sigma > 0)) throw Error("sigma is ", sigma, "; it must be positive");
  return 1 / (sigma * sigma);
}

static void LowerSmoothL1Loss(core::Lowering& layer) {
  EmitHuberLoss(layer, HuberKnee(layer), LossParameter::BATCH_SIZE);
}

static void LowerSmoothL1LossOHEM(core::Lowering& layer) {
  EmitHuberLoss(layer, HuberKnee(layer), LossParameter::VALID);
}

static void LowerL1Loss(core::Lowering& layer) {
  EmitHuberLoss(layer, 0, LossParameter::BATCH_SIZE);
}

REGISTER_OP_LAYER_CLASS(L1Loss, LowerL1Loss);
REGISTER_OP_LAYER_CLASS(SmoothL1Loss, LowerSmoothL1Loss);
REGISTER_OP_LAYER_CLASS(SmoothL1LossOHEM, LowerSmoothL1LossOHEM);

}  // namespace caffe
