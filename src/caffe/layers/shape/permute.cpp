#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/permute_layer.hpp"
#include "caffe/ops/movement/transpose.hpp"

namespace caffe {

using core::Transpose;

static void LowerPermute(core::Lowering& layer) {
  Transpose op{layer.BottomShape()};
  const int rank = op.from.rank();
  if (rank > Transpose::kMaxRank) throw Error(layer.DescribeBottom(), "; it has too many axes");
  std::vector<bool> named(rank);
  for (const uint32_t axis : layer.param().permute_param().order()) {
    if (axis >= named.size()) {
      throw Error("order names axis ", axis, " but ", layer.DescribeBottom(), ", with ", rank,
                  " axes");
    }
    if (named[axis]) throw Error("order names axis ", axis, " twice");
    named[axis] = true;
    op.order.push_back(static_cast<int>(axis));
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (!named[axis]) op.order.push_back(axis);
  }
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, op.to()));
}

REGISTER_OP_LAYER_CLASS(Permute, LowerPermute);

}  // namespace caffe
