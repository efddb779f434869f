// Layers that rescale and shift their bottom.
#include "caffe/layers/batch_norm_layer.hpp"
#include "caffe/layers/bias_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/lrn_layer.hpp"
#include "caffe/layers/scale_layer.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/normalization/rank_normalize.hpp"
#include "caffe/ops/pooling/pooling.hpp"

namespace caffe {
namespace {

using core::kAbsent;
using core::Normalize;
using core::Shape;
using core::ValueId;

constexpr int kStoredSums = 3;

/// Whether a BatchNorm is NVCaffe's, with a scale and a bias after its stored sums.
bool HasScaleAndBias(const BatchNormParameter& p) {
  return p.scale_bias() || p.has_scale_filler() || p.has_bias_filler();
}

/// One of the first three blobs. NVCaffe's are moving averages of the mean and of the variance, and
/// a 1 that nothing is divided by.
ValueId StoredSum(core::Lowering& layer, int index) {
  const bool starts_at_one = index > 0 && HasScaleAndBias(layer.param().batch_norm_param());
  return layer.Param(index, {index + 1 < kStoredSums ? layer.BottomShape().channels() : 1},
                     core::ConstantFill(starts_at_one ? 1 : 0));
}

ValueId NormalizeAcrossRanks(core::Lowering& layer, const Normalize& op) {
  using core::RankNormalize;
  const Shape x = layer.BottomShape();
  std::vector<ValueId> inputs = {layer.Bottom()};
  std::vector<core::Result> results = {{x}, {{2, x.channels()}}};
  for (int i = 0; i < kStoredSums; ++i) {
    inputs.push_back(StoredSum(layer, i));
    results.push_back({.shape = layer.shape(inputs.back()), .optional = true});
  }
  const std::vector<ValueId> outputs = layer.EmitAll(
      RankNormalize{layer.ranks(), op.epsilon, op.decay, op.batch_weight}, inputs, results);
  for (int i = 0; i < kStoredSums; ++i) {
    layer.UpdateParam(i, outputs[RankNormalize::kNewMeanSum + i]);
  }
  return outputs[RankNormalize::kY];
}

ValueId NormalizeWithinRank(core::Lowering& layer, const Normalize& op) {
  const Shape x = layer.BottomShape();
  const bool stored = op.statistics == Normalize::Statistics::kStored;
  std::vector<ValueId> inputs = {layer.Bottom(), kAbsent, kAbsent, kAbsent};
  std::vector<core::Result> results = Normalize::Results(x);
  for (int i = 0; i < kStoredSums; ++i) {
    inputs.push_back(StoredSum(layer, i));
    if (!stored) results.push_back({.shape = layer.shape(inputs.back()), .optional = true});
  }
  if (stored && HasScaleAndBias(layer.param().batch_norm_param()))
    inputs[Normalize::kWeightSum] = kAbsent;
  const std::vector<ValueId> outputs = layer.EmitAll(op, inputs, results);
  for (int i = 0; i < kStoredSums && !stored; ++i) {
    layer.UpdateParam(i, outputs[Normalize::kNewMeanSum + i]);
  }
  return outputs[Normalize::kY];
}

void LowerBatchNorm(core::Lowering& layer) {
  const BatchNormParameter& p = layer.param().batch_norm_param();
  if (layer.BottomShape().rank() == 0)
    throw Error(layer.DescribeBottom(), "; it needs at least one axis");
  if (!(p.eps() >= 0)) throw Error("eps is ", p.eps(), "; use 0 or more");
  const bool stored = p.has_use_global_stats() ? p.use_global_stats() : !layer.training();
  Normalize op{stored ? Normalize::Statistics::kStored : Normalize::Statistics::kBatch, p.eps(),
               p.moving_average_fraction()};
  if (HasScaleAndBias(p)) {
    op.epsilon = std::max(p.eps(), 1e-5F);  // NVCaffe's floor.
    op.batch_weight = 1 - op.decay;
  }
  const bool across_ranks = !stored && p.across_ranks() && layer.ranks() != nullptr;
  const ValueId y = across_ranks ? NormalizeAcrossRanks(layer, op) : NormalizeWithinRank(layer, op);
  if (!HasScaleAndBias(p)) return layer.SetTop(0, y);
  const Shape channels{layer.BottomShape().channels()};
  const ValueId scale = layer.Param(
      kStoredSums, channels, p.has_scale_filler() ? p.scale_filler() : core::ConstantFill(1));
  layer.SetTop(
      0, ScaleChannels(layer, y, scale, layer.Param(kStoredSums + 1, channels, p.bias_filler())));
}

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
  const FillerParameter filler = p.has_filler() ? p.filler() : core::ConstantFill(1);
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

void LowerLRN(core::Lowering& layer) {
  const LRNParameter& p = layer.param().lrn_param();
  RequireImageBottom(layer);
  constexpr uint32_t kMaxSize = 1 << 24;
  if (p.local_size() % 2 == 0 || p.local_size() > kMaxSize) {
    throw Error("local_size is ", p.local_size(), "; it must be odd, and less than ", kMaxSize);
  }
  const auto size = static_cast<int>(p.local_size());
  if (p.norm_region() == LRNParameter::ACROSS_CHANNELS) {
    return layer.MapBottom(core::Lrn{size, p.alpha(), p.beta(), p.k()});
  }
  const core::PoolAxis window{.kernel = size, .stride = 1, .pad = size / 2};
  const core::Expr x = BottomElements(layer);
  const ValueId squares = EmitFormula(layer, x * x, layer.BottomShape());
  const core::Expr mean =
      ElementsOf(layer, layer.Map(core::AveragePool{{window, window}}, {squares}));
  SetTopElements(layer, x * Pow(p.alpha() * mean + 1, -p.beta()));
}

}  // namespace

template <typename Dtype>
void BatchNormLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  LayerParameter& param = this->layer_param_;
  while (param.param_size() < kStoredSums) param.add_param();
  auto& specs = *param.mutable_param();
  // Before its version 0.16, NVCaffe had the scale and the bias first.
  if (specs.size() == kStoredSums + 2 && specs[0].lr_mult() != 0 &&
      specs[kStoredSums].lr_mult() == 0) {
    std::rotate(specs.pointer_begin(), specs.pointer_begin() + 2, specs.pointer_end());
  }
  for (int i = 0; i < kStoredSums; ++i) specs[i].set_lr_mult(0);
  OpLayer<Layer<Dtype>>::LayerSetUp(bottom, top);
}

REGISTER_OP_LAYER(BatchNorm, LowerBatchNorm);
REGISTER_OP_LAYER(Scale, LowerScale);
REGISTER_OP_LAYER(Bias, LowerBias);
REGISTER_OP_LAYER(LRN, LowerLRN);

}  // namespace caffe
