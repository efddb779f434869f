#include "caffe/layers/eltwise_layer.hpp"

#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe {

using Combination = std::function<Expr(const Expr&, const Expr&)>;

/// `part` broadcasts to `whole`. It is copied only along axes that an Extent cannot leave out.
static core::ValueId CombineWithPart(core::Lowering& layer, core::ValueId whole, core::ValueId part,
                                     const Combination& combine) {
  const core::Shape top = layer.shape(whole);
  core::Shape view = top, span = layer.shape(part);
  core::Extent extent = core::Extent::Of(span);
  if (span != top && extent.pixels != 1) {
    int first = 0, last = span.rank();
    while (span[first] == 1) ++first;
    while (span[last - 1] == 1) --last;
    for (int axis = first; axis < last; ++axis) span[axis] = top[axis];
    part = Expand(layer, part, span);
    extent = core::Extent::Of(span);
    if (span != top) {
      view = {top.count(0, first), span.count(), top.count(last)};
      extent = core::Extent::PerChannel(span.count());
    }
  }
  const Expr y = combine(ElementsOf(layer, layer.Reshaped(whole, view)), Expr({part, extent}));
  return layer.Reshaped(EmitFormula(layer, y, view), top);
}

static void LowerEltwise(core::Lowering& layer) {
  const EltwiseParameter& p = layer.param().eltwise_param();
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
    for (int earlier = 0; earlier < i; ++earlier) {
      if (BroadcastShape(layer.BottomShape(earlier), layer.BottomShape(i))) continue;
      throw Error(layer.DescribeBottom(i), " but ", layer.DescribeBottom(earlier),
                  "; all bottoms need the same shape, but for axes of size 1");
    }
    const core::ValueId next = layer.Bottom(i);
    const core::WeightedSum sum{i == 1 ? coeff(0) : 1, coeff(i)};
    const auto combine = [&](const Expr& a, const Expr& b) {
      if (p.operation() == EltwiseParameter::SUM) return sum.weight_a * a + sum.weight_b * b;
      if (p.operation() == EltwiseParameter::PROD) return a * b;
      // In Caffe, bottom 1 wins a tie with bottom 0, but every later bottom loses its ties.
      return i == 1 ? Select(a > b, a, b) : Select(b > a, b, a);
    };
    const core::Shape both = BroadcastShape(layer.shape(result), layer.shape(next)).value();
    if (layer.shape(next) != both) {
      result = CombineWithPart(layer, Expand(layer, result, both), next, combine);
    } else if (layer.shape(result) == both && p.operation() == EltwiseParameter::SUM) {
      result = layer.Map(sum, {result, next});
    } else {
      result = CombineWithPart(layer, next, result,
                               [&](const Expr& b, const Expr& a) { return combine(a, b); });
    }
  }
  layer.SetTop(0, result);
}

REGISTER_OP_LAYER_CLASS(Eltwise, LowerEltwise);

}  // namespace caffe
