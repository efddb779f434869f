// A group's moments follow from those of its channels, so the image is read in its own layout.
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/group_norm_layer.hpp"

namespace caffe {

/// The mean and the variance of `x`, along the axes that `kept` lacks.
static std::pair<core::ValueId, core::ValueId> EmitMoments(core::Lowering& layer, core::ValueId x,
                                                           const core::Shape& kept) {
  const core::Moments op{core::Extent::Of(layer.shape(x)), core::Extent::Of(kept)};
  const std::vector<core::ValueId> both = layer.EmitAll(op, {x}, {{kept}, {kept}});
  return {both[core::Moments::kMean], both[core::Moments::kVariance]};
}

static void LowerGroupNorm(core::Lowering& layer) {
  const GroupNormParameter& p = layer.param().group_norm_param();
  RequireChannelAxis(layer);
  const core::Shape x = layer.BottomShape(), channels{x[0], x[1]};
  if (p.group() == 0 || x[1] % p.group() != 0)
    throw Error("group is ", p.group(),
                ", which must divide the channels: ", layer.DescribeBottom());
  const auto [gamma, beta] = ScaleAndBiasTerms(layer, p, {x[1]});

  auto [mean, variance] = EmitMoments(layer, layer.Bottom(), channels);
  if (p.group() < x[1]) {
    const core::Shape groups{x[0] * p.group(), 1}, members{groups[0], x[1] / p.group()};
    const auto [centre, between] = EmitMoments(layer, layer.Reshaped(mean, members), groups);
    const auto within = EmitMoments(layer, layer.Reshaped(variance, members), groups).first;
    const core::ValueId spread =
        EmitFormula(layer, ElementsOf(layer, between) + ElementsOf(layer, within), groups);
    mean = layer.Reshaped(Expand(layer, centre, members), channels);
    variance = layer.Reshaped(Expand(layer, spread, members), channels);
  }
  Expr gain = 1 / Sqrt(ElementsOf(layer, variance) + p.eps());
  if (gamma != core::kAbsent) gain = gain * PerChannel(layer, gamma);
  const Expr y = (BottomElements(layer) - ElementsOf(layer, mean)) *
                 ElementsOf(layer, EmitFormula(layer, gain, channels));
  SetTopElements(layer, beta != core::kAbsent ? y + PerChannel(layer, beta) : y);
}

REGISTER_OP_LAYER_CLASS(GroupNorm, LowerGroupNorm);

}  // namespace caffe
