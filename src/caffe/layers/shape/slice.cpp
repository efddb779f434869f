#include "caffe/layers/slice_layer.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe {
namespace {

using core::Shape;
using core::ValueId;

std::vector<int64_t> SliceSizes(const SliceParameter& p, int64_t size, int tops) {
  if (p.slice_point_size() == 0) {
    if (size % tops != 0) {
      throw Error("an axis of ", size, " cannot be cut into ", tops,
                  " equal parts; say where to cut with slice_point");
    }
    return std::vector<int64_t>(tops, size / tops);
  }
  if (p.slice_point_size() != tops - 1) {
    throw Error("there are ", p.slice_point_size(), " values of slice_point, but ", tops,
                " tops need ", tops - 1);
  }
  std::vector<int64_t> sizes;
  int64_t start = 0;
  for (const int64_t point : p.slice_point()) {
    if (point <= start || point > size) {
      throw Error("slice_point is ", point, "; it must be above ", start,
                  " and at most the size of the axis, ", size);
    }
    sizes.push_back(point - std::exchange(start, point));
  }
  sizes.push_back(size - start);
  return sizes;
}

void LowerSlice(core::Lowering& layer) {
  const SliceParameter& p = layer.param().slice_param();
  if (p.has_axis() && p.has_slice_dim()) throw Error("give axis or slice_dim; not both");
  const Shape whole = layer.BottomShape();
  const int axis = whole.Axis(p.has_slice_dim() ? static_cast<int>(p.slice_dim()) : p.axis());
  const core::Slice op{axis, SliceSizes(p, whole[axis], layer.top_count())};
  if (layer.top_count() == 1) return layer.ShareTop(0, whole);

  std::vector<core::Result> results;
  for (const int64_t size : op.sizes) {
    results.push_back({.shape = whole, .optional = true});
    results.back().shape[axis] = size;
  }
  const std::vector<ValueId> parts = layer.EmitAll(op, {layer.Bottom()}, results);
  for (int i = 0; i < layer.top_count(); ++i) layer.SetTop(i, parts[i]);
}

}  // namespace

REGISTER_OP_LAYER_CLASS(Slice, LowerSlice);

}  // namespace caffe
