#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/reorg_layer.hpp"
#include "caffe/ops/movement/transpose.hpp"

namespace caffe {

using core::Transpose;

static void LowerReorg(core::Lowering& layer) {
  const ReorgParameter& p = layer.param().reorg_param();
  RequireImageBottom(layer);
  const core::Shape x = layer.BottomShape();
  const int64_t stride = p.stride();
  if (stride == 0) throw Error("stride is 0 or missing; it must be at least 1");
  if (stride > x[1] || x[1] % (stride * stride) != 0) {
    throw Error("stride is ", stride, " but ", layer.DescribeBottom(),
                "; its square must divide the channels");
  }
  const int64_t planes = x[1] / (stride * stride);
  if (p.reverse()) {
    const Transpose op{{x[0], stride, stride, planes, x[2], x[3]}, {0, 3, 4, 1, 5, 2}};
    return layer.SetTop(
        0, layer.Emit(op, {layer.Bottom()}, {x[0], planes, x[2] * stride, x[3] * stride}));
  }
  if (x[2] % stride != 0 || x[3] % stride != 0) {
    throw Error("stride is ", stride, " but ", layer.DescribeBottom(),
                "; it must divide the height and the width");
  }
  // Darknet reads the bottom as if it had fewer and larger planes, and trained weights rely on it.
  const Transpose op{{x[0], planes, x[2], stride, x[3], stride}, {0, 3, 5, 1, 2, 4}};
  const core::Shape top{x[0], x[1] * stride * stride, x[2] / stride, x[3] / stride};
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, top));
}

REGISTER_OP_LAYER_CLASS(Reorg, LowerReorg);

}  // namespace caffe
