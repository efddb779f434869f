#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/sigmoid_cross_entropy_loss_layer.hpp"
#include "caffe/ops/loss/loss.hpp"

namespace caffe {

static void LowerSigmoidCrossEntropyLoss(core::Lowering& layer) {
  const LossParameter& p = layer.param().loss_param();
  const core::Shape logits = PairedItems(layer);
  const core::SigmoidLoss op{
      {p.has_ignore_label(), p.ignore_label()},
      ReadLossDivisor(p, {logits[0], 1, logits[1]}, LossParameter::BATCH_SIZE)};
  const core::Result divisor;
  EmitLoss(layer, op, {divisor});
}

REGISTER_OP_LAYER_CLASS(SigmoidCrossEntropyLoss, LowerSigmoidCrossEntropyLoss);

}  // namespace caffe
