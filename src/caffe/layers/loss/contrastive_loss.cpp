#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/contrastive_loss_layer.hpp"
#include "caffe/ops/loss/loss.hpp"

namespace caffe {

static void LowerContrastiveLoss(core::Lowering& layer) {
  const ContrastiveLossParameter& p = layer.param().contrastive_loss_param();
  const int64_t width = PairedItems(layer)[1];
  const int64_t pairs = LabelledItems(layer, 2)[0];
  const core::Result squared_distances{.shape = {pairs}};
  EmitLoss(layer, core::ContrastiveLoss{pairs, width, p.margin(), p.legacy_version()},
           {squared_distances});
}

REGISTER_OP_LAYER_CLASS(ContrastiveLoss, LowerContrastiveLoss);

}  // namespace caffe
