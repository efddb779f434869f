// The two forks' layers that are called BN: SegNet's, and PSPNet's and TSN's.
#include "caffe/layers/bn_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe {
namespace {

using core::kAbsent;
using core::Normalize;
using core::Shape;
using core::ValueId;

/// The blobs of a BN. SegNet's ends after the first two.
enum BnBlob { kBnScale, kBnShift, kBnMean, kBnVariance, kBnBlobs };

/// Whether a BN is PSPNet's and TSN's, and not SegNet's. `blobs` is how many it was given.
bool HasMovingAverages(const LayerParameter& layer, int blobs) {
  const BNParameter& p = layer.bn_param();
  const int entries = std::max(layer.param_size(), blobs);
  const bool segnet = p.has_scale_filler() || p.has_shift_filler() || p.has_bn_mode();
  const bool pspnet = p.has_slope_filler() || p.has_bias_filler() || p.has_momentum() ||
                      p.has_eps() || p.has_frozen() || entries > kBnMean;
  if (segnet != pspnet) return pspnet;
  throw Error(
      "two forks have a BN, and this layer has the marks of ", segnet ? "both" : "neither",
      ". SegNet's has two blobs, and scale_filler, shift_filler or bn_mode in bn_param; "
      "PSPNet's and TSN's has four, and slope_filler, bias_filler, momentum, eps or frozen");
}

/// `blobs` are those of BnBlob that the layer has.
std::vector<ValueId> EmitBn(core::Lowering& layer, const Normalize& op, ValueId x,
                            std::vector<ValueId> blobs) {
  std::vector<core::Result> results = Normalize::Results(layer.shape(x));
  if (blobs.size() == kBnBlobs && op.statistics == Normalize::Statistics::kBatch) {
    results.insert(results.end(), 2, {.shape = layer.shape(blobs[kBnMean]), .optional = true});
  }
  blobs.resize(kBnBlobs, kAbsent);
  return layer.EmitAll(op,
                       {x, blobs[kBnScale], blobs[kBnShift], kAbsent, blobs[kBnMean],
                        blobs[kBnVariance], kAbsent, kAbsent},
                       results);
}

void LowerMovingBn(core::Lowering& layer) {
  const BNParameter& p = layer.param().bn_param();
  if (layer.top_count() > 1) throw Error("only SegNet's BN has more than one top");
  if (!(p.eps() >= 0)) throw Error("eps is ", p.eps(), "; use 0 or more");
  if (!(p.momentum() >= 0 && p.momentum() <= 1))
    throw Error("momentum is ", p.momentum(), "; it must be from 0 to 1");
  const Shape channels{layer.BottomShape().channels()};
  const std::vector<ValueId> blobs = {
      layer.Param(kBnScale, channels, p.has_slope_filler() ? p.slope_filler() : ConstantFill(1)),
      layer.Param(kBnShift, channels, p.bias_filler()),
      layer.Param(kBnMean, channels, ConstantFill(0)),
      layer.Param(kBnVariance, channels, ConstantFill(p.frozen() ? 1 : 0))};
  const bool stored = p.frozen() || !layer.training();
  const Normalize op{
      .statistics = stored ? Normalize::Statistics::kStored : Normalize::Statistics::kBatch,
      .epsilon = p.eps(),
      .decay = p.momentum(),
      .batch_weight = 1.0 - p.momentum()};
  const std::vector<ValueId> outputs = EmitBn(layer, op, layer.Bottom(), blobs);
  if (!stored) {
    layer.UpdateParam(kBnMean, outputs[Normalize::kNewMeanSum]);
    layer.UpdateParam(kBnVariance, outputs[Normalize::kNewVarianceSum]);
  }
  layer.SetTop(0, outputs[Normalize::kY]);
}

void LowerSegNetBn(core::Lowering& layer) {
  const BNParameter& p = layer.param().bn_param();
  const bool learns = p.bn_mode() == BNParameter::LEARN;
  if (!learns && layer.top_count() > 1) throw Error("with bn_mode INFERENCE it has only one top");
  const int64_t channels = layer.BottomShape().channels();
  const std::vector<ValueId> blobs = {
      layer.Param(kBnScale, {channels}, p.has_scale_filler() ? p.scale_filler() : ConstantFill(1)),
      layer.Param(kBnShift, {channels}, p.shift_filler())};
  const Normalize op = learns ? Normalize{Normalize::Statistics::kBatch, 1e-9} : Normalize{};
  const ValueId x = layer.Bottom();
  layer.SetTop(0, EmitBn(layer, op, x, blobs)[Normalize::kY]);
  if (layer.top_count() == 1) return;

  // An op of their own, since fusion may take the first one's moments away.
  const ValueId moments =
      EmitBn(layer, op, layer.Map(core::View{.detach = true}, {x}), {})[Normalize::kMoments];
  const core::Result row{.shape = {1, channels}};
  const std::vector<ValueId> rows = layer.EmitAll(core::Slice{0, {1, 1}}, {moments}, {row, row});
  layer.SetTop(1, layer.Reshaped(rows[0], {1, channels, 1, 1}));
  if (layer.top_count() == 2) return;
  const core::Expr inverse = ElementsOf(layer, rows[1]);
  layer.SetTop(2, EmitFormula(layer, 1 / (inverse * inverse) - op.epsilon, {1, channels, 1, 1}));
}

}  // namespace

template <typename Dtype>
void BNLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  LayerParameter& param = this->layer_param_;
  if (HasMovingAverages(param, static_cast<int>(this->blobs_.size()))) {
    while (param.param_size() < kBnBlobs) param.add_param();
    for (int i = param.bn_param().frozen() ? 0 : kBnMean; i < kBnBlobs; ++i)
      param.mutable_param(i)->set_lr_mult(0);
  }
  OpLayer<Layer<Dtype>>::LayerSetUp(bottom, top);
  for (const auto& blob : this->blobs_) blob->Reshape(1, blob->count(), 1, 1);
}

template <typename Dtype>
void BNLayer<Dtype>::Lower(core::Lowering& layer) const {
  RequireChannelAxis(layer);
  HasMovingAverages(this->layer_param_, 0) ? LowerMovingBn(layer) : LowerSegNetBn(layer);
}

REGISTER_LOWERED_LAYER(BN);

}  // namespace caffe
