#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/lrn_layer.hpp"
#include "caffe/ops/pooling/pooling.hpp"

namespace caffe {
namespace {

using core::ValueId;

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

REGISTER_OP_LAYER_CLASS(LRN, LowerLRN);

}  // namespace caffe
