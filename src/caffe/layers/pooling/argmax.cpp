#include "caffe/layers/argmax_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/reduce.hpp"

namespace caffe {

static void LowerArgMax(core::Lowering& layer) {
  const ArgMaxParameter& p = layer.param().argmax_param();
  const core::Shape x = layer.BottomShape();
  core::TopK op{
      {}, p.top_k(), !(p.has_axis() && p.out_max_val()), p.out_max_val(), p.prefer_first()};
  core::Shape top = x;
  if (p.has_axis()) {
    op.axes = core::ClassAxes::Around(x, x.Axis(p.axis()));
    top[x.Axis(p.axis())] = op.k;
  } else {
    if (x.rank() == 0) throw Error(layer.DescribeBottom(), "; it needs a batch axis");
    op.axes = {x.batch(), x.count(1), 1};
    top = {x.batch(), op.values ? 2 : 1, op.k};
    while (top.rank() < x.rank()) top = top.Join({1});
  }
  if (op.k < 1 || op.k > op.axes.classes) {
    throw Error("top_k is ", op.k, "; it must be from 1 to the number of values to choose among, ",
                op.axes.classes);
  }
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, top));
}

REGISTER_OP_LAYER_CLASS(ArgMax, LowerArgMax);

}  // namespace caffe
