#include "caffe/ops/quantize.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/quantize_layer.hpp"

namespace caffe {

static float CheckedScale(float scale) {
  if (std::isnormal(scale) && scale > 0) return scale;
  throw Error("scale is ", scale, "; give a positive number");
}

static void LowerQuantize(core::Lowering& layer) {
  const QuantizeParameter& p = layer.param().quantize_param();
  if (p.zero_point() > core::Grid::kLastCode)
    throw Error("zero_point is ", p.zero_point(), "; use 0 to ", int{core::Grid::kLastCode});
  layer.MapBottom(core::Quantize{{CheckedScale(p.scale()), static_cast<int>(p.zero_point())}});
}

core::ValueId RoundedIfQuantized(core::Lowering& layer, core::ValueId weights, bool transposed) {
  constexpr uint32_t kMostBits = 8;
  if (!layer.param().has_weight_quantization()) return weights;
  const WeightQuantization& p = layer.param().weight_quantization();
  const int64_t outputs = layer.shape(weights)[0];
  if (transposed) throw Error("transposed weights cannot be quantised; remove weight_quantization");
  if (p.bits() < 2 || p.bits() > kMostBits)
    throw Error("bits is ", p.bits(), "; use 2 to ", uint32_t{kMostBits});
  if (p.scale_size() > 1 && p.scale_size() != outputs) {
    throw Error("weight_quantization has ", p.scale_size(), " scales; give none, one, or one for ",
                "each of the ", outputs, " outputs");
  }
  core::QuantizeWeights op{static_cast<int>(p.bits())};
  std::ranges::transform(p.scale(), std::back_inserter(op.scales), CheckedScale);
  return layer.Map(std::move(op), {weights});
}

REGISTER_OP_LAYER_CLASS(Quantize, LowerQuantize);

}  // namespace caffe
