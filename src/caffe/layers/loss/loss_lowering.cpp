// Pieces that the lowering functions of several losses share.
#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/movement/gather.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe {

core::Shape PairedItems(const core::Lowering& layer, int other) {
  const core::Shape a = layer.BottomShape(0);
  const core::Shape b = layer.BottomShape(other);
  if (a.batch() == b.batch() && a.count() == b.count()) return {a.batch(), a.count(1)};
  throw Error(layer.DescribeBottom(0), " but ", layer.DescribeBottom(other),
              "; they need the same number of items, of the same size");
}

core::Shape LabelledItems(const core::Lowering& layer, int labels) {
  const core::Shape x = layer.BottomShape(0);
  if (layer.BottomShape(labels).count() == x.batch()) return {x.batch(), x.count(1)};
  throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(labels), "; there must be ",
              x.batch(), " labels, one for each item");
}

core::ValueId Detached(core::Lowering& layer, core::ValueId x) {
  return layer.Map(core::View{.detach = true}, {x});
}

core::ValueId WithGradient(core::Lowering& layer, const Expr& loss, core::ValueId x,
                           core::ValueId slopes) {
  const Expr each = ElementsOf(layer, x);
  const Expr zero = (each - Detach(each)) * Detach(ElementsOf(layer, slopes));
  return EmitFormula(layer, Detach(loss) + EmitSum(layer, zero, each.extent()), {});
}

core::ValueId EmitConstant(core::Lowering& layer, std::vector<double> values,
                           const core::Shape& shape) {
  return layer.Emit(core::Constant{std::make_shared<const std::vector<double>>(std::move(values))},
                    {}, shape);
}

void EmitLoss(core::Lowering& layer, core::Op op, std::vector<core::Result> saved) {
  std::vector<core::ValueId> inputs(layer.bottom_count());
  for (int i = 0; i < layer.bottom_count(); ++i) inputs[i] = layer.Bottom(i);
  saved.insert(saved.begin(), core::Result());
  layer.SetTop(0, layer.EmitAll(std::move(op), inputs, saved).front());
}

}  // namespace caffe
