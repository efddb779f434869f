#include "caffe/layers/center_loss_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/loss/fork_loss.hpp"

namespace caffe {

static void LowerCenterLoss(core::Lowering& layer) {
  const CenterLossParameter& p = layer.param().center_loss_param();
  const core::Shape x = layer.BottomShape();
  const int axis = x.Axis(p.axis());
  const float weight = layer.param().loss_weight_size() > 0 ? layer.param().loss_weight(0) : 0;
  const core::CenterLoss op{x.count(0, axis), x.count(axis), RequireOutputs(p.num_output()),
                            weight != 0 ? weight : 1};
  if (layer.BottomShape(1).count() != op.items) {
    throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1), "; there must be ",
                op.items, " labels, one for each feature vector");
  }
  const core::ValueId centres = layer.Param(0, {op.classes, op.width}, p.center_filler());
  layer.SetTop(0, layer.Emit(op, {layer.Bottom(0), layer.Bottom(1), centres}, {}));
}

REGISTER_OP_LAYER_CLASS(CenterLoss, LowerCenterLoss);

}  // namespace caffe
