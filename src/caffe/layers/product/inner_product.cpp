#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/inner_product_layer.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe {
namespace {

using core::Shape;
using core::ValueId;

void LowerInnerProduct(core::Lowering& layer) {
  const InnerProductParameter& p = layer.param().inner_product_param();
  const Shape bottom = layer.BottomShape();
  const int axis = bottom.Axis(p.axis());
  const int64_t rows = bottom.count(0, axis);
  const int64_t inputs = bottom.count(axis);
  const int64_t outputs = RequireOutputs(p.num_output());

  const Shape matrix = p.transpose() ? Shape{inputs, outputs} : Shape{outputs, inputs};
  ValueId weights = layer.Param(0, matrix, p.weight_filler());
  if (p.normalize()) weights = WithUnitRows(layer, weights, p.transpose());
  weights = RoundedIfQuantized(layer, weights, p.transpose());
  const ValueId bias = p.bias_term() ? layer.Param(1, {outputs}, p.bias_filler()) : core::kAbsent;
  const ValueId x = layer.Reshaped(layer.Bottom(), {rows, inputs});
  const ValueId y =
      layer.Emit(core::InnerProduct{p.transpose()}, {x, weights, bias}, {rows, outputs});
  layer.SetTop(0, layer.Reshaped(y, bottom.Slice(0, axis).Join({outputs})));
}

}  // namespace

REGISTER_OP_LAYER_CLASS(InnerProduct, LowerInnerProduct);

}  // namespace caffe
