#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/spp_layer.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe {

/// Windows that cut `size` pixels into `cells` equal parts, with any excess as padding.
static core::PoolAxis PyramidAxis(int64_t size, int64_t cells, bool may_pad) {
  const int64_t kernel = core::CeilDiv(size, cells);
  const int64_t pad = core::CeilDiv(kernel * cells - size, 2);
  if (pad >= kernel || (pad > 0 && !may_pad)) {
    throw Error("a side of ", size, " pixels cannot be cut into ", cells, " cells",
                pad < kernel ? " without padding, which STOCHASTIC pooling does not take" : "",
                "; lower pyramid_height or change the bottom's size");
  }
  return {static_cast<int>(kernel), static_cast<int>(kernel), static_cast<int>(pad)};
}

static void LowerSPP(core::Lowering& layer) {
  const SPPParameter& p = layer.param().spp_param();
  if (p.pyramid_height() == 0) throw Error("pyramid_height is 0 or missing; it must be at least 1");
  RequireImageBottom(layer);
  const core::Shape x = layer.BottomShape();
  const auto method = static_cast<PoolingParameter::PoolMethod>(p.pool());
  const bool may_pad = method != PoolingParameter::STOCHASTIC;

  core::Concat join{1, {}};
  std::vector<core::ValueId> levels;
  int64_t features = 0;
  for (int64_t cells = 1; levels.size() < p.pyramid_height(); cells *= 2) {
    const core::PoolGeometry geometry{PyramidAxis(x[2], cells, may_pad),
                                      PyramidAxis(x[3], cells, may_pad)};
    const core::Shape pooled = geometry.OutputShape(x, /*round_up=*/true);
    const core::ValueId level = Pool(layer, layer.Bottom(), method, geometry, pooled);
    if (p.pyramid_height() == 1) return layer.SetTop(0, level);
    levels.push_back(layer.Reshaped(level, {x.batch(), pooled.count(1)}));
    join.sizes.push_back(pooled.count(1));
    features += pooled.count(1);
  }
  layer.SetTop(0, layer.Emit(join, levels, {x.batch(), features}));
}

REGISTER_OP_LAYER_CLASS(SPP, LowerSPP);

}  // namespace caffe
