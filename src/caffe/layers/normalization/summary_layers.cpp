// Layers built on a summary of many elements: a sum, a mean or the largest.
#include "caffe/layers/argmax_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/mvn_layer.hpp"
#include "caffe/layers/reduction_layer.hpp"
#include "caffe/layers/spp_layer.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/reduce.hpp"

namespace caffe {

static void LowerArgMax(core::Lowering& layer) {
  const ArgMaxParameter& p = layer.param().argmax_param();
  const core::Shape x = layer.BottomShape();
  core::TopK op{
      {}, p.top_k(), !(p.has_axis() && p.out_max_val()), p.out_max_val(), p.prefer_first()};
  core::Shape top = x;
  if (p.has_axis()) {
    op.axes = core::ClassAxes::Around(x, x.Axis(p.axis()));
    top[x.Axis(p.axis())] = op.k;
  } else {
    if (x.rank() == 0) throw Error(layer.DescribeBottom(), "; it needs a batch axis");
    op.axes = {x.batch(), x.count(1), 1};
    top = {x.batch(), op.values ? 2 : 1, op.k};
    while (top.rank() < x.rank()) top = top.Join({1});
  }
  if (op.k < 1 || op.k > op.axes.classes) {
    throw Error("top_k is ", op.k, "; it must be from 1 to the number of values to choose among, ",
                op.axes.classes);
  }
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, top));
}

static void LowerMVN(core::Lowering& layer) {
  const MVNParameter& p = layer.param().mvn_param();
  core::Shape top = layer.BottomShape();
  if (top.rank() > 4) throw Error(layer.DescribeBottom(), "; it may have at most four axes");
  while (top.rank() < 4) top = top.Join({1});
  const core::Extent kept{top[0], p.across_channels() ? 1 : top[1], 1};
  const core::Result each{.shape = {kept.batch, kept.channels}};
  const std::vector<core::ValueId> moments =
      layer.EmitAll(core::Moments{core::Extent::Of(top), kept}, {layer.Bottom()}, {each, each});
  core::Expr y = BottomElements(layer) - core::Expr({moments[core::Moments::kMean], kept});
  if (p.normalize_variance()) {
    const core::Expr variance({moments[core::Moments::kVariance], kept});
    const core::Expr gain = 1 / (Sqrt(variance) + p.eps());
    // As in Caffe, the gradient takes y to have a deviation of 1, which is exact only without eps.
    y = y * WithDerivative(gain, variance, -0.5 * gain * gain * gain);
  }
  layer.SetTop(0, EmitFormula(layer, y, top));
}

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

/// Windows that cut `size` pixels into `cells` equal parts, with any excess as padding.
static core::PoolAxis PyramidAxis(int64_t size, int64_t cells, bool may_pad) {
  const int64_t kernel = core::CeilDiv(size, cells);
  const int64_t pad = core::CeilDiv(kernel * cells - size, 2);
  if (pad >= kernel || (pad > 0 && !may_pad)) {
    throw Error("a side of ", size, " pixels cannot be cut into ", cells, " cells",
                pad < kernel ? " without padding, which STOCHASTIC pooling does not take" : "",
                "; lower pyramid_height or change the bottom's size");
  }
  return {static_cast<int>(kernel), static_cast<int>(kernel), static_cast<int>(pad)};
}

static void LowerSPP(core::Lowering& layer) {
  const SPPParameter& p = layer.param().spp_param();
  if (p.pyramid_height() == 0) throw Error("pyramid_height is 0 or missing; it must be at least 1");
  RequireImageBottom(layer);
  const core::Shape x = layer.BottomShape();
  const auto method = static_cast<PoolingParameter::PoolMethod>(p.pool());
  const bool may_pad = method != PoolingParameter::STOCHASTIC;

  core::Concat join{1, {}};
  std::vector<core::ValueId> levels;
  int64_t features = 0;
  for (int64_t cells = 1; levels.size() < p.pyramid_height(); cells *= 2) {
    const core::PoolGeometry geometry{PyramidAxis(x[2], cells, may_pad),
                                      PyramidAxis(x[3], cells, may_pad)};
    const core::Shape pooled = geometry.OutputShape(x, /*round_up=*/true);
    const core::ValueId level = Pool(layer, layer.Bottom(), method, geometry, pooled);
    if (p.pyramid_height() == 1) return layer.SetTop(0, level);
    levels.push_back(layer.Reshaped(level, {x.batch(), pooled.count(1)}));
    join.sizes.push_back(pooled.count(1));
    features += pooled.count(1);
  }
  layer.SetTop(0, layer.Emit(join, levels, {x.batch(), features}));
}

REGISTER_OP_LAYER(ArgMax, LowerArgMax);
REGISTER_OP_LAYER(MVN, LowerMVN);
REGISTER_OP_LAYER(Reduction, LowerReduction);
REGISTER_OP_LAYER(SPP, LowerSPP);

}  // namespace caffe
