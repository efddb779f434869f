#include "caffe/layers/bias_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/scale_layer.hpp"

namespace caffe {
namespace {

using core::kAbsent;
using core::Shape;
using core::ValueId;

/// The axes of bottom 0 that the multiplier of a Scale, or the summand of a Bias, lines up with.
struct SpannedAxes {
  int first = 0;
  Shape shape;
};

SpannedAxes FindSpannedAxes(const core::Lowering& layer, int axis, int num_axes) {
  const Shape x = layer.BottomShape();
  const bool given = layer.bottom_count() == 2;
  if (given) num_axes = layer.BottomShape(1).rank();
  if (num_axes < -1) throw Error("num_axes is ", num_axes, "; use 0 or more, or -1 for all");
  if (num_axes == 0) return {};
  const int first = x.Axis(axis);
  const int available = x.rank() - first;
  const Shape shape =
      x.Slice(first, num_axes == -1 ? x.rank() : first + std::min(num_axes, available));
  if (given && shape != layer.BottomShape(1)) {
    throw Error(layer.DescribeBottom(1), " but ", layer.DescribeBottom(0),
                "; the former must match the latter's axes from axis ", first, " on");
  }
  if (num_axes > available) {
    throw Error("num_axes is ", num_axes, " but ", layer.DescribeBottom(0), ", which has only ",
                available, " from axis ", first, " on");
  }
  return {first, shape};
}

void SetScaledTop(core::Lowering& layer, const SpannedAxes& axes, ValueId scale, ValueId bias) {
  if (axes.first == 1 && axes.shape.rank() == 1) {
    return layer.SetTop(0, ScaleChannels(layer, layer.Bottom(), scale, bias));
  }
  layer.SetTop(0, core::EmitScaleAndBias(layer, layer.Bottom(), axes.first,
                                         axes.first + axes.shape.rank(), scale, bias));
}

void LowerScale(core::Lowering& layer) {
  const ScaleParameter& p = layer.param().scale_param();
  const SpannedAxes axes = FindSpannedAxes(layer, p.axis(), p.num_axes());
  const bool learned = layer.bottom_count() == 1;
  const FillerParameter filler = p.has_filler() ? p.filler() : ConstantFill(1);
  const ValueId scale = learned ? layer.Param(0, axes.shape, filler) : layer.Bottom(1);
  const ValueId bias =
      p.bias_term() ? layer.Param(learned ? 1 : 0, axes.shape, p.bias_filler()) : kAbsent;
  SetScaledTop(layer, axes, scale, bias);
}

void LowerBias(core::Lowering& layer) {
  const BiasParameter& p = layer.param().bias_param();
  const SpannedAxes axes = FindSpannedAxes(layer, p.axis(), p.num_axes());
  const bool learned = layer.bottom_count() == 1;
  SetScaledTop(layer, axes, kAbsent,
               learned ? layer.Param(0, axes.shape, p.filler()) : layer.Bottom(1));
}

}  // namespace

REGISTER_OP_LAYER_CLASS(Scale, LowerScale);
REGISTER_OP_LAYER_CLASS(Bias, LowerBias);

}  // namespace caffe
