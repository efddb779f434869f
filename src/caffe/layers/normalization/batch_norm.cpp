#include "caffe/layers/batch_norm_layer.hpp"
#include "caffe/layers/common_lowering.hpp"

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
                     ConstantFill(starts_at_one ? 1 : 0));
}

ValueId EmitNormalize(core::Lowering& layer, const Normalize& op) {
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
  if (!stored && p.across_ranks()) op.ranks = layer.ranks();
  const ValueId y = EmitNormalize(layer, op);
  if (!HasScaleAndBias(p)) return layer.SetTop(0, y);
  const Shape channels{layer.BottomShape().channels()};
  const ValueId scale =
      layer.Param(kStoredSums, channels, p.has_scale_filler() ? p.scale_filler() : ConstantFill(1));
  layer.SetTop(
      0, ScaleChannels(layer, y, scale, layer.Param(kStoredSums + 1, channels, p.bias_filler())));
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

REGISTER_OP_LAYER_CLASS(BatchNorm, LowerBatchNorm);

}  // namespace caffe
