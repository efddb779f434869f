#include "caffe/layers/common_lowering.hpp"

#include <numeric>

#include "caffe/ops/movement/gather.hpp"
#include "caffe/ops/movement/transpose.hpp"

namespace caffe {

/// Rotates the axes after the first, so that `axis` becomes axis 1.
static core::ValueId RotateAxes(core::Lowering& layer, core::ValueId x, int axis) {
  core::Transpose op{layer.shape(x)};
  if (op.from.rank() < 3) return x;
  op.order.resize(op.from.rank());
  std::iota(op.order.begin(), op.order.end(), 0);
  std::rotate(op.order.begin() + 1, op.order.begin() + axis, op.order.end());
  return layer.Emit(op, {x}, op.to());
}

core::ValueId ChannelsFirst(core::Lowering& layer, core::ValueId tokens) {
  return RotateAxes(layer, tokens, layer.shape(tokens).rank() - 1);
}

core::ValueId ChannelsLast(core::Lowering& layer, core::ValueId image) {
  return RotateAxes(layer, image, 2);
}

std::optional<core::Shape> BroadcastShape(const core::Shape& a, const core::Shape& b) {
  if (a.rank() != b.rank()) return std::nullopt;
  core::Shape both = a;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1) return std::nullopt;
    if (a[axis] == 1) both[axis] = b[axis];
  }
  return both;
}

core::ValueId Expand(core::Lowering& layer, core::ValueId x, const core::Shape& shape) {
  core::Shape reached = layer.shape(x);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (reached[axis] == shape[axis]) continue;
    const core::Tile op{reached.count(0, axis), shape[axis], reached.count(axis)};
    reached[axis] = shape[axis];
    x = layer.Emit(op, {x}, reached);
  }
  return x;
}

}  // namespace caffe
