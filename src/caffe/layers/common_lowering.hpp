// Pieces that the lowering functions of several layers share.
#pragma once

#include "caffe/ops/normalize.hpp"
#include "caffe/plan/lowering.hpp"

namespace caffe {

/// x * scale + bias, by channel. Either may be absent. Its neighbours can be fused into it.
inline core::ValueId ScaleChannels(core::Lowering& layer, core::ValueId x, core::ValueId scale,
                                   core::ValueId bias) {
  std::vector<core::ValueId> inputs = {x, scale, bias};
  inputs.resize(core::Normalize::kInputs, core::kAbsent);
  return layer.EmitAll(core::Normalize{}, inputs, core::Normalize::Results(layer.shape(x))).front();
}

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

}  // namespace caffe
