#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/embed_layer.hpp"
#include "caffe/ops/movement/gather.hpp"

namespace caffe {

static void LowerEmbed(core::Lowering& layer) {
  const EmbedParameter& p = layer.param().embed_param();
  if (p.input_dim() == 0) throw Error("input_dim is 0 or missing; it must be at least 1");
  const core::Gather op{p.input_dim(), RequireOutputs(p.num_output())};
  const core::Shape indices = layer.BottomShape();
  const core::ValueId table = layer.Param(0, {op.rows, op.width}, p.weight_filler());
  core::ValueId y = layer.Emit(op, {table, layer.Bottom()}, indices.Join({op.width}));
  if (p.bias_term()) {
    y = EmitScaleAndBias(layer, y, indices.rank(), indices.rank() + 1, core::kAbsent,
                         layer.Param(1, {op.width}, p.bias_filler()));
  }
  layer.SetTop(0, y);
}

REGISTER_OP_LAYER_CLASS(Embed, LowerEmbed);

}  // namespace caffe
