#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/multinomial_logistic_loss_layer.hpp"
#include "caffe/ops/loss/loss.hpp"

namespace caffe {

static void LowerMultinomialLogisticLoss(core::Lowering& layer) {
  const core::Shape probabilities = LabelledItems(layer, 1);
  EmitLoss(layer, core::LogLoss{probabilities[0], probabilities[1]});
}

REGISTER_OP_LAYER_CLASS(MultinomialLogisticLoss, LowerMultinomialLogisticLoss);

}  // namespace caffe
