// FlowNet's Correlation, and PWC-Net's Warp.
#include "caffe/ops/movement/flow.hpp"

#include "caffe/layers/common_lowering.hpp"

namespace caffe {

static void LowerCorrelation(core::Lowering& layer) {
  const CorrelationParameter& p = layer.param().correlation_param();
  RequireImageBottom(layer);
  RequireOneBottomShape(layer);
  const auto setting = [](const char* name, uint32_t value, uint32_t least) {
    constexpr uint32_t kMost = 1 << 10;
    if (value >= least && value <= kMost) return static_cast<int>(value);
    throw Error(name, " is ", value, "; it must be from ", least, " to ", kMost);
  };
  const core::Correlation op{setting("pad", p.pad(), 0),
                             setting("kernel_size", p.kernel_size(), 1),
                             setting("max_displacement", p.max_displacement(), 0),
                             setting("stride_1", p.stride_1(), 1),
                             setting("stride_2", p.stride_2(), 1),
                             p.correlation_type() == CorrelationParameter::SUBTRACT};
  if (op.patch % 2 == 0) throw Error("kernel_size is ", op.patch, "; it must be odd");
  core::Shape top = layer.BottomShape();
  top[1] = op.across() * op.across();
  for (const int axis : {2, 3}) {
    const int64_t corners = top[axis] + 2 * (op.pad - op.most_displacement) - op.patch + 1;
    if (corners < 1) {
      throw Error(layer.DescribeBottom(), ", which with a pad of ", op.pad,
                  " is too small for that kernel_size and max_displacement");
    }
    top[axis] = core::CeilDiv(corners, op.stride);
  }
  layer.SetTop(0, layer.Emit(op, {layer.Bottom(0), layer.Bottom(1)}, top));
}

static void LowerWarp(core::Lowering& layer) {
  RequireImageBottom(layer);
  core::Shape flow = layer.BottomShape();
  flow[1] = 2;
  if (layer.BottomShape(1) != flow)
    throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1), "; the flow must be ",
                flow);
  layer.SetTop(0, layer.Map(core::FlowWarp{}, {layer.Bottom(0), layer.Bottom(1)}));
}

REGISTER_LAYER_TYPE(Correlation, LowerCorrelation, {.bottoms = 2, .tops = 1});
REGISTER_LAYER_TYPE(Warp, LowerWarp, {.bottoms = 2, .tops = 1});

}  // namespace caffe
