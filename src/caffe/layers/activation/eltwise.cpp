#include "caffe/layers/eltwise_layer.hpp"

#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe {

static void LowerEltwise(core::Lowering& layer) {
  const EltwiseParameter& p = layer.param().eltwise_param();
  RequireOneBottomShape(layer);
  if (p.coeff_size() != 0 && p.coeff_size() != layer.bottom_count()) {
    throw Error("there are ", p.coeff_size(), " values of coeff for ", layer.bottom_count(),
                " bottoms; give one for each, or none");
  }
  if (p.coeff_size() != 0 && p.operation() == EltwiseParameter::PROD) {
    throw Error("coeff is for SUM, but the operation is PROD");
  }
  const auto coeff = [&](int bottom) { return p.coeff_size() != 0 ? p.coeff(bottom) : 1.0F; };

  core::ValueId result = layer.Bottom(0);
  for (int i = 1; i < layer.bottom_count(); ++i) {
    if (p.operation() == EltwiseParameter::SUM) {
      result =
          layer.Map(core::WeightedSum{i == 1 ? coeff(0) : 1, coeff(i)}, {result, layer.Bottom(i)});
      continue;
    }
    core::Expr a = ElementsOf(layer, result), b = BottomElements(layer, i);
    // In Caffe, bottom 1 wins a tie with bottom 0, but every later bottom loses its ties.
    if (i > 1) std::swap(a, b);
    result =
        EmitFormula(layer, p.operation() == EltwiseParameter::PROD ? a * b : Select(a > b, a, b),
                    layer.BottomShape());
  }
  layer.SetTop(0, result);
}

REGISTER_OP_LAYER_CLASS(Eltwise, LowerEltwise);

}  // namespace caffe
