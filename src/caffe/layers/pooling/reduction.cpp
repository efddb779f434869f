#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/reduction_layer.hpp"
#include "caffe/ops/reduce.hpp"

namespace caffe {

static void LowerReduction(core::Lowering& layer) {
  const ReductionParameter& p = layer.param().reduction_param();
  const core::Shape x = layer.BottomShape();
  const int axis = x.Axis(p.axis());
  core::Reduce op{x.count(0, axis), x.count(axis), core::Reduce::Term::kPlain, p.coeff()};
  if (p.operation() == ReductionParameter::ASUM) op.term = core::Reduce::Term::kAbsolute;
  if (p.operation() == ReductionParameter::SUMSQ) op.term = core::Reduce::Term::kSquare;
  if (p.operation() == ReductionParameter::MEAN && op.length > 0) {
    op.factor /= static_cast<double>(op.length);
  }
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, x.Slice(0, axis)));
}

REGISTER_OP_LAYER_CLASS(Reduction, LowerReduction);

}  // namespace caffe
