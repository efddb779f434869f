#include "caffe/ops/product/mat_mul.hpp"

#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/mat_mul_layer.hpp"

namespace caffe {

static void LowerMatMul(core::Lowering& layer) {
  const MatMulParameter& p = layer.param().mat_mul_param();
  const int rank = std::max(layer.BottomShape(0).rank(), layer.BottomShape(1).rank());
  const bool transposed[] = {p.transpose_a(), p.transpose_b()};
  core::Shape batches[2], stored[2], matrices[2];
  for (int i = 0; i < 2; ++i) {
    core::Shape shape = layer.BottomShape(i);
    if (shape.rank() < 2) throw Error(layer.DescribeBottom(i), "; it needs two axes or more");
    while (shape.rank() < rank) shape = core::Shape{1}.Join(shape);
    batches[i] = shape.Slice(0, rank - 2);
    matrices[i] = stored[i] = shape.Slice(rank - 2, rank);
    if (transposed[i]) std::swap(matrices[i][0], matrices[i][1]);
  }
  const std::optional<core::Shape> batch = BroadcastShape(batches[0], batches[1]);
  if (!batch || matrices[0][1] != matrices[1][0]) {
    throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1), "; ",
                batch ? Text("a ", matrices[0], " matrix cannot multiply one of ", matrices[1])
                      : "the axes before the last two must be equal, or 1");
  }
  core::MatMul op{batch->count(), matrices[0][0], matrices[0][1],
                  matrices[1][1], transposed[0],  transposed[1]};
  const core::Shape top = batch->Join({op.rows, op.columns});
  std::vector<core::ValueId> factors = {layer.Bottom(0), layer.Bottom(1)};
  if (batches[1].count() == 1 && !op.transpose_a) {
    op.rows *= std::exchange(op.batch, 1);
  } else {
    for (int i = 0; i < 2; ++i) {
      factors[i] = Expand(layer, layer.Reshaped(factors[i], batches[i].Join(stored[i])),
                          batch->Join(stored[i]));
    }
  }
  layer.SetTop(0, layer.Emit(op, factors, top));
}

REGISTER_OP_LAYER_CLASS(MatMul, LowerMatMul);

}  // namespace caffe
