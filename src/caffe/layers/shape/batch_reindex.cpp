#include "caffe/layers/batch_reindex_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/movement/gather.hpp"

namespace caffe {

static void LowerBatchReindex(core::Lowering& layer) {
  const core::Shape items = layer.BottomShape(0);
  const core::Shape indices = layer.BottomShape(1);
  if (items.rank() == 0) throw Error(layer.DescribeBottom(0), "; it needs a batch axis");
  if (indices.rank() != 1) throw Error(layer.DescribeBottom(1), "; the indices need one axis");
  layer.SetTop(
      0, layer.Emit(core::Gather{items.batch(), items.count(1)}, {layer.Bottom(0), layer.Bottom(1)},
                    indices.Join(items.Slice(1, items.rank()))));
}

REGISTER_OP_LAYER_CLASS(BatchReindex, LowerBatchReindex);

}  // namespace caffe
