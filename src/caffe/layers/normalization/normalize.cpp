#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/normalize_layer.hpp"
#include "caffe/ops/normalization/unit_length.hpp"

namespace caffe {
namespace {

using core::kAbsent;
using core::Normalize;
using core::Shape;
using core::ValueId;

void LowerNormalize(core::Lowering& layer, bool has_scale) {
  NormalizeParameter p = layer.param().norm_param();
  if (layer.param().has_normalize_param()) {
    const string& type = layer.param().normalize_param().normalize_type();
    if (type != "L2") throw Error("normalize_type is \"", type, "\"; only \"L2\" is supported");
    p.set_across_spatial(false);
  }
  RequireChannelAxis(layer);
  if (!(p.eps() >= 0)) throw Error("eps is ", p.eps(), "; use 0 or more");
  const Shape x = layer.BottomShape();
  const core::ClassAxes axes =
      p.across_spatial() ? core::ClassAxes{x[0], x.count(1), 1} : core::ClassAxes::Around(x, 1);
  const core::Result gains{.shape = {axes.samples()}};
  ValueId y =
      layer.EmitAll(core::UnitLength{axes, p.eps()}, {layer.Bottom()}, {{x}, gains}).front();
  if (has_scale) {
    const ValueId scale = layer.Param(0, p.channel_shared() ? Shape{} : Shape{x[1]},
                                      p.has_scale_filler() ? p.scale_filler() : ConstantFill(1));
    y = p.channel_shared() ? EmitScaleAndBias(layer, y, 0, 0, scale, kAbsent)
                           : ScaleChannels(layer, y, scale, kAbsent);
  }
  layer.SetTop(0, y);
}

}  // namespace

ValueId WithUnitRows(core::Lowering& layer, ValueId matrix, bool transposed) {
  const Shape shape = layer.shape(matrix);
  const auto axes = core::ClassAxes::Around(shape, transposed ? 0 : 1);
  return layer
      .EmitAll(core::UnitLength{axes, NormalizeParameter().eps()}, {matrix},
               {{shape}, {.shape = {axes.samples()}}})
      .front();
}

template <typename Dtype>
void NormalizeLayer<Dtype>::Lower(core::Lowering& layer) const {
  const LayerParameter& param = this->layer_param_;
  LowerNormalize(layer, param.has_norm_param() || param.param_size() > 0 || !this->blobs_.empty());
}

REGISTER_LOWERED_LAYER(Normalize);

}  // namespace caffe
