#include "caffe/layers/concat_layer.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe {
namespace {

using core::Shape;
using core::ValueId;

void LowerConcat(core::Lowering& layer) {
  const ConcatParameter& p = layer.param().concat_param();
  if (p.has_axis() && p.has_concat_dim()) throw Error("give axis or concat_dim; not both");
  Shape whole = layer.BottomShape();
  core::Concat op{whole.Axis(p.has_concat_dim() ? static_cast<int>(p.concat_dim()) : p.axis())};
  if (layer.bottom_count() == 1) return layer.ShareTop(0, whole);

  std::vector<ValueId> parts;
  whole[op.axis] = 0;
  for (int i = 0; i < layer.bottom_count(); ++i) {
    const Shape part = layer.BottomShape(i);
    Shape fitting = whole;
    if (part.rank() == whole.rank()) fitting[op.axis] = part[op.axis];
    if (part != fitting) {
      throw Error(layer.DescribeBottom(i), " but ", layer.DescribeBottom(0),
                  "; they may differ only along axis ", op.axis);
    }
    parts.push_back(layer.Bottom(i));
    op.sizes.push_back(part[op.axis]);
    whole[op.axis] += part[op.axis];
  }
  layer.SetTop(0, layer.Emit(op, parts, whole));
}

}  // namespace

REGISTER_OP_LAYER_CLASS(Concat, LowerConcat);

}  // namespace caffe
