#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/mvn_layer.hpp"

namespace caffe {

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

REGISTER_OP_LAYER_CLASS(MVN, LowerMVN);

}  // namespace caffe
