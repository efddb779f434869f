// Pieces that the lowering functions of several losses share.
#include "caffe/layers/common_lowering.hpp"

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

void EmitLoss(core::Lowering& layer, core::Op op, std::vector<core::Result> saved) {
  std::vector<core::ValueId> inputs(layer.bottom_count());
  for (int i = 0; i < layer.bottom_count(); ++i) inputs[i] = layer.Bottom(i);
  saved.insert(saved.begin(), core::Result());
  layer.SetTop(0, layer.EmitAll(std::move(op), inputs, saved).front());
}

}  // namespace caffe
