#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/permute_layer.hpp"
#include "caffe/ops/movement/transpose.hpp"

namespace caffe {

using core::Transpose;

/// `field` is the setting that `order` comes from.
static void EmitPermutation(core::Lowering& layer, const char* field, const auto& order) {
  Transpose op{layer.BottomShape()};
  const int rank = op.from.rank();
  if (rank > Transpose::kMaxRank) throw Error(layer.DescribeBottom(), "; it has too many axes");
  std::vector<bool> named(rank);
  for (const int64_t axis : order) {
    if (axis < 0 || axis >= rank) {
      throw Error(field, " names axis ", axis, " but ", layer.DescribeBottom(), ", with ", rank,
                  " axes");
    }
    if (named[axis]) throw Error(field, " names axis ", axis, " twice");
    named[axis] = true;
    op.order.push_back(static_cast<int>(axis));
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (!named[axis]) op.order.push_back(axis);
  }
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, op.to()));
}

static void LowerPermute(core::Lowering& layer) {
  EmitPermutation(layer, "order", layer.param().permute_param().order());
}

static void LowerTranspose(core::Lowering& layer) {
  EmitPermutation(layer, "dim", layer.param().transpose_param().dim());
}

REGISTER_OP_LAYER_CLASS(Permute, LowerPermute);
REGISTER_LAYER_TYPE(Transpose, LowerTranspose, {.bottoms = 1, .tops = 1});

}  // namespace caffe
