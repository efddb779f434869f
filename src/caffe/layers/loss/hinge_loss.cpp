#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/hinge_loss_layer.hpp"
#include "caffe/ops/loss/loss.hpp"

namespace caffe {

static void LowerHingeLoss(core::Lowering& layer) {
  const core::Shape scores = LabelledItems(layer, 1);
  const bool squared = layer.param().hinge_loss_param().norm() == HingeLossParameter::L2;
  EmitLoss(layer, core::HingeLoss{scores[0], scores[1], squared});
}

REGISTER_OP_LAYER_CLASS(HingeLoss, LowerHingeLoss);

}  // namespace caffe
