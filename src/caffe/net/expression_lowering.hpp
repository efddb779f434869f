// Expressions (caffe/expression.hpp) among the other ops of a layer.
#pragma once

#include "caffe/net/lowering.hpp"
#include "caffe/ops/expression/region.hpp"

namespace caffe::core {

/// Each element of a value.
inline Expr ElementsOf(const Lowering& layer, ValueId value) {
  return Expr({value, Extent::Of(layer.shape(value))});
}

inline Expr BottomElements(Lowering& layer, int index = 0) {
  return ElementsOf(layer, layer.Bottom(index));
}

/// A value with one element for each channel of axis 1, or with one for all.
inline Expr PerChannel(const Lowering& layer, ValueId value) {
  return Expr({value, Extent::PerChannel(layer.shape(value).count())});
}

/// Adds the op that computes `formula` for each element of `shape`.
inline ValueId EmitFormula(Lowering& layer, const Expr& formula, const Shape& shape,
                           bool has_gradient = true) {
  auto [op, inputs] = Region::Of(Extent::Of(shape), {{formula, Extent::Of(shape)}});
  op.has_gradient = has_gradient;
  return layer.Emit(std::move(op), std::move(inputs), shape);
}

/// Adds the op that sums `terms`, over `domain`, along the axes that `kept` lacks. The result is a
/// statistic, and so never in half precision.
inline Expr EmitSum(Lowering& layer, const Expr& terms, const Extent& domain,
                    const Extent& kept = {}) {
  auto [op, inputs] = Region::Of(domain, {{terms, kept, /*summed=*/true, /*narrows=*/false}});
  const Shape shape = kept == Extent{} ? Shape{} : Shape{kept.batch, kept.channels};
  return Expr({layer.Emit(std::move(op), std::move(inputs), shape), kept});
}

/// Sets top 0, which has the shape of bottom 0.
inline void SetTopElements(Lowering& layer, const Expr& formula) {
  layer.SetTop(0, EmitFormula(layer, formula, layer.BottomShape()));
}

/// x * scale + bias. Either may be absent. They line up with the axes [first, last) of x.
ValueId EmitScaleAndBias(Lowering& layer, ValueId x, int first, int last, ValueId scale,
                         ValueId bias);

}  // namespace caffe::core
