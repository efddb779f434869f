#include "caffe/layers/axpy_layer.hpp"
#include "caffe/layers/common_lowering.hpp"

namespace caffe {
namespace {

using core::Shape;

void LowerAxpy(core::Lowering& layer) {
  const Shape a = layer.BottomShape(0), x = layer.BottomShape(1);
  if (layer.BottomShape(2) != x) {
    throw Error(layer.DescribeBottom(1), " but ", layer.DescribeBottom(2),
                "; they need the same shape");
  }
  if (a.batch() != x.batch() || a.channels() != x.channels() || a.pixels() != 1) {
    throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1),
                "; the first needs one value for each channel of each item");
  }
  const core::Expr y =
      BottomElements(layer, 0) * BottomElements(layer, 1) + BottomElements(layer, 2);
  layer.SetTop(0, EmitFormula(layer, y, x));
}

}  // namespace

REGISTER_OP_LAYER_CLASS(Axpy, LowerAxpy);

}  // namespace caffe
