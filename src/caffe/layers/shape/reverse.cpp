#include "caffe/ops/movement/reverse.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/reverse_layer.hpp"

namespace caffe {

static void LowerReverse(core::Lowering& layer) {
  layer.MapBottom(core::Reverse{layer.BottomShape().Axis(layer.param().reverse_param().axis())});
}

static void LowerFlip(core::Lowering& layer) {
  const FlipParameter& p = layer.param().flip_param();
  RequireImageBottom(layer);
  core::ValueId y = layer.Bottom();
  if (p.flip_height()) y = layer.Map(core::Reverse{2}, {y});
  layer.SetTop(0, p.flip_width() ? layer.Map(core::Reverse{3}, {y}) : y);
}

REGISTER_LAYER_TYPE(Flip, LowerFlip, {.bottoms = 1, .tops = 1});
REGISTER_OP_LAYER_CLASS(Reverse, LowerReverse);

}  // namespace caffe
