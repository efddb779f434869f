// LayerNorm and RMSNorm.
#include "caffe/ops/normalization/layer_norm.hpp"

#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/layer_norm_layer.hpp"

namespace caffe {

template <typename Settings>
static void LowerAxesNorm(core::Lowering& layer, const Settings& p, bool centred) {
  const core::Shape x = layer.BottomShape();
  const int first = x.Axis(p.axis());
  if (p.num_axes() != -1 && (p.num_axes() < 1 || p.num_axes() > x.rank() - first)) {
    throw Error("num_axes is ", p.num_axes(), "; use -1, or 1 to ", x.rank() - first, ", as ",
                layer.DescribeBottom());
  }
  const int last = p.num_axes() == -1 ? x.rank() : first + p.num_axes();
  const core::Shape span = x.Slice(first, last);
  const auto [gamma, beta] = ScaleAndBiasTerms(layer, p, span);

  // Tokens keep their batch, so that the layers around can work on them as on an image.
  const bool tokens = first > 1 && last == x.rank();
  const core::Shape view =
      tokens ? x.Slice(0, first).Join({span.count()})
             : core::Shape{x.count(0, first), span.count()}.Join(x.Slice(last, x.rank()));
  core::ValueId y = layer.Reshaped(layer.Bottom(), view);
  if (tokens) y = ChannelsFirst(layer, y);
  y = layer.Map(core::LayerNorm{p.eps(), centred}, {y, gamma, beta});
  layer.SetTop(0, layer.Reshaped(tokens ? ChannelsLast(layer, y) : y, x));
}

static void LowerLayerNorm(core::Lowering& layer) {
  LowerAxesNorm(layer, layer.param().layer_norm_param(), /*centred=*/true);
}

static void LowerRMSNorm(core::Lowering& layer) {
  LowerAxesNorm(layer, layer.param().rms_norm_param(), /*centred=*/false);
}

REGISTER_OP_LAYER_CLASS(LayerNorm, LowerLayerNorm);
REGISTER_OP_LAYER_CLASS(RMSNorm, LowerRMSNorm);

}  // namespace caffe
