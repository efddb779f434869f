// Pieces that the lowering functions of several layers share.
#pragma once

#include "caffe/net/expression_lowering.hpp"
#include "caffe/ops/loss/softmax.hpp"
#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe {

/// x * scale + bias, by channel. Either may be absent. Its neighbours can be fused into it.
inline core::ValueId ScaleChannels(core::Lowering& layer, core::ValueId x, core::ValueId scale,
                                   core::ValueId bias) {
  std::vector<core::ValueId> inputs = {x, scale, bias};
  inputs.resize(core::Normalize::kInputs, core::kAbsent);
  return layer.EmitAll(core::Normalize{}, inputs, core::Normalize::Results(layer.shape(x))).front();
}

/// The blobs of a normalisation whose settings have `eps`, `scale_term` and `bias_term`. Either may
/// be absent.
template <typename Settings>
std::pair<core::ValueId, core::ValueId> ScaleAndBiasTerms(core::Lowering& layer, const Settings& p,
                                                          const core::Shape& shape) {
  if (!(p.eps() >= 0)) throw Error("eps is ", p.eps(), "; use 0 or more");
  const auto scale = p.scale_term() ? layer.Param(0, shape, ConstantFill(1)) : core::kAbsent;
  if (!p.bias_term()) return {scale, core::kAbsent};
  return {scale, layer.Param(p.scale_term() ? 1 : 0, shape, ConstantFill(0))};
}

/// The weights of a product, rounded if the layer has a `weight_quantization`.
core::ValueId RoundedIfQuantized(core::Lowering& layer, core::ValueId weights, bool transposed);

/// batch x tokens... x channels -> batch x channels x tokens..., and back. A pass cancels these
/// between neighbouring layers.
core::ValueId ChannelsFirst(core::Lowering& layer, core::ValueId tokens);
core::ValueId ChannelsLast(core::Lowering& layer, core::ValueId image);

/// Nothing unless they have as many axes, and differ only where one has a size of 1.
std::optional<core::Shape> BroadcastShape(const core::Shape& a, const core::Shape& b);
/// Repeats x along its axes of size 1, to a shape that it broadcasts to.
core::ValueId Expand(core::Lowering& layer, core::ValueId x, const core::Shape& shape);

inline void RequireOneBottomShape(const core::Lowering& layer) {
  for (int i = 1; i < layer.bottom_count(); ++i) {
    if (layer.BottomShape(i) == layer.BottomShape(0)) continue;
    throw Error(layer.DescribeBottom(i), " but ", layer.DescribeBottom(0),
                "; all bottoms need the same shape");
  }
}

inline void RequireImageBottom(const core::Lowering& layer) {
  if (layer.BottomShape().rank() == 4) return;
  throw Error(layer.DescribeBottom(), "; it needs four axes: batch, channels, height and width");
}

inline void RequireVideoBottom(const core::Lowering& layer) {
  if (layer.BottomShape().rank() == 5) return;
  throw Error(layer.DescribeBottom(),
              "; it needs five axes: batch, channels, frames, height and width");
}

inline void RequireChannelAxis(const core::Lowering& layer) {
  if (layer.BottomShape().rank() >= 2) return;
  throw Error(layer.DescribeBottom(), "; it needs a batch and a channel axis");
}

inline int64_t RequireOutputs(uint32_t num_output) {
  if (num_output == 0) throw Error("num_output is 0 or missing; it must be at least 1");
  return num_output;
}

/// For `rank` spatial axes.
core::ConvGeometry ReadConvGeometry(const ConvolutionParameter& given, int rank);
/// A Convolution with these settings, or if `transposed`, a Deconvolution.
void LowerFilters(core::Lowering& layer, const ConvolutionParameter& p, bool transposed = false);

/// Throws Error unless these make windows along an axis of `size`.
core::PoolAxis CheckedPoolAxis(int64_t kernel, int64_t stride, int64_t pad, int64_t size);
/// If the layer has a second top, MAX pooling sets it to the winners' places.
core::ValueId Pool(core::Lowering& layer, core::ValueId x, PoolingParameter::PoolMethod method,
                   const core::PoolGeometry& geometry, const core::Shape& pooled);

/// Bottom 0 as class scores. Bottom 1, if there is one, must hold a label for each sample.
core::ClassAxes ScoreAxes(const core::Lowering& layer, int axis);
/// The shape of bottom 0 as items x elements. Bottom `other` must have the same.
core::Shape PairedItems(const core::Lowering& layer, int other = 1);
/// The same, where bottom `labels` must have one number for each item.
core::Shape LabelledItems(const core::Lowering& layer, int labels);
/// Emits an op whose inputs are the bottoms. Its first result is the loss, and `saved` are the
/// rest.
void EmitLoss(core::Lowering& layer, core::Op op, std::vector<core::Result> saved = {});
core::LossDivisor ReadLossDivisor(
    const LossParameter& p, const core::ClassAxes& axes,
    LossParameter::NormalizationMode by_default = LossParameter::VALID);
/// The probabilities that bottom 0's classes should have. Bottom 1 holds either those, in the shape
/// of bottom 0, or labels. Both results have the shape outer x classes x inner.
struct ClassTargets {
  Expr probability;
  /// 1 for each class of a sample that counts, and otherwise 0.
  Expr counts;
};
ClassTargets ReadTargets(core::Lowering& layer, const core::ClassAxes& axes,
                         const core::LabelRule& rule);
/// Gives each of the `rows` of a matrix a Euclidean length of 1, or if `transposed` each column.
core::ValueId WithUnitRows(core::Lowering& layer, core::ValueId matrix, bool transposed = false);
/// The same values, through which no gradient passes.
core::ValueId Detached(core::Lowering& layer, core::ValueId x);
/// The scalar `loss`, with `slopes` as its gradient by `x`, and no other.
core::ValueId WithGradient(core::Lowering& layer, const Expr& loss, core::ValueId x,
                           core::ValueId slopes);
core::ValueId EmitConstant(core::Lowering& layer, std::vector<double> values,
                           const core::Shape& shape);

}  // namespace caffe
