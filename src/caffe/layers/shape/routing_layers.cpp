// Layers that join, cut, duplicate and reshape blobs.
#include "caffe/layers/concat_layer.hpp"
#include "caffe/layers/flatten_layer.hpp"
#include "caffe/layers/reshape_layer.hpp"
#include "caffe/layers/slice_layer.hpp"
#include "caffe/layers/split_layer.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe {
namespace {

using core::Shape;
using core::ValueId;

void LowerConcat(core::Lowering& layer) {
  const ConcatParameter& p = layer.param().concat_param();
  if (p.has_axis() && p.has_concat_dim()) throw Error("give axis or concat_dim; not both");
  Shape whole = layer.BottomShape();
  core::Concat op{whole.Axis(p.has_concat_dim() ? static_cast<int>(p.concat_dim()) : p.axis())};
  if (layer.bottom_count() == 1) return layer.ShareTop(0, whole);

  std::vector<ValueId> parts;
  whole[op.axis] = 0;
  for (int i = 0; i < layer.bottom_count(); ++i) {
    const Shape part = layer.BottomShape(i);
    Shape fitting = whole;
    if (part.rank() == whole.rank()) fitting[op.axis] = part[op.axis];
    if (part != fitting) {
      throw Error(layer.DescribeBottom(i), " but ", layer.DescribeBottom(0),
                  "; they may differ only along axis ", op.axis);
    }
    parts.push_back(layer.Bottom(i));
    op.sizes.push_back(part[op.axis]);
    whole[op.axis] += part[op.axis];
  }
  layer.SetTop(0, layer.Emit(op, parts, whole));
}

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

void LowerFlatten(core::Lowering& layer) {
  const FlattenParameter& p = layer.param().flatten_param();
  const Shape x = layer.BottomShape();
  const int first = x.Axis(p.axis());
  const int end = x.Axis(p.end_axis()) + 1;
  if (end < first) throw Error("end_axis is ", p.end_axis(), ", which is before axis ", p.axis());
  layer.ShareTop(0, x.Slice(0, first).Join({x.count(first, end)}).Join(x.Slice(end, x.rank())));
}

/// Replaces the -1 in `shape`, if there is one, so that it has as many elements as the bottom.
void FitToBottom(const core::Lowering& layer, Shape& shape) {
  const Shape asked = shape;
  const int64_t count = layer.BottomShape().count();
  const auto open = std::ranges::find(asked.dims(), -1);
  if (std::ranges::count(asked.dims(), -1) > 1) throw Error("only one dim may be -1");
  if (open != asked.dims().end() && asked.count() != 0) {
    shape[static_cast<int>(open - asked.dims().begin())] = count / -asked.count();
  } else if (open != asked.dims().end()) {
    throw Error("the -1 in ", asked, " could stand for any size");
  }
  if (shape.count() != count) {
    throw Error(layer.DescribeBottom(), ", whose ", count, " elements do not fit the shape ",
                asked);
  }
}

void LowerReshape(core::Lowering& layer) {
  const ReshapeParameter& p = layer.param().reshape_param();
  const Shape x = layer.BottomShape();
  // `axis` names a gap between axes, so -1 is behind the last one.
  const int first = p.axis() >= 0 ? p.axis() : p.axis() + x.rank() + 1;
  if (first < 0 || first > x.rank()) {
    throw Error("axis ", p.axis(), " is out of range: ", layer.DescribeBottom());
  }
  if (p.num_axes() < -1 || p.num_axes() > x.rank() - first) {
    throw Error("num_axes is ", p.num_axes(), "; use -1, or 0 to ", x.rank() - first, ", as ",
                layer.DescribeBottom());
  }
  Shape middle(std::vector<int64_t>(p.shape().dim().begin(), p.shape().dim().end()));
  for (int i = 0; i < middle.rank(); ++i) {
    if (middle[i] < -1) throw Error("a dim is ", middle[i], "; use a size, 0 or -1");
    if (middle[i] != 0) continue;
    if (first + i >= x.rank()) {
      throw Error("a dim of 0 keeps axis ", first + i, ", but ", layer.DescribeBottom());
    }
    middle[i] = x[first + i];
  }
  const int end = p.num_axes() == -1 ? x.rank() : first + p.num_axes();
  Shape top = x.Slice(0, first).Join(middle).Join(x.Slice(end, x.rank()));
  FitToBottom(layer, top);
  layer.ShareTop(0, top);
}

void RequireTopApart(const BlobBase* bottom, const BlobBase* top) {
  if (top == bottom) throw Error("it cannot work in place; give its top a name of its own");
}

}  // namespace

template <typename Dtype>
void FlattenLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireTopApart(bottom[0], top[0]);
  OpLayer<Layer<Dtype>>::LayerSetUp(bottom, top);
}

template <typename Dtype>
void ReshapeLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireTopApart(bottom[0], top[0]);
  OpLayer<Layer<Dtype>>::LayerSetUp(bottom, top);
}

template <typename Dtype>
void SplitLayer<Dtype>::Lower(core::Lowering& layer) const {
  for (int i = 0; i < layer.top_count(); ++i) {
    if (copies_) {
      layer.SetTop(i, layer.Map(core::View{.copy = true}, {layer.Bottom()}));
    } else {
      layer.ShareTop(i, layer.BottomShape());
    }
  }
}

REGISTER_OP_LAYER(Concat, LowerConcat);
REGISTER_OP_LAYER(Slice, LowerSlice);
REGISTER_OP_LAYER(Flatten, LowerFlatten);
REGISTER_OP_LAYER(Reshape, LowerReshape);
REGISTER_LOWERED_LAYER(Split);

}  // namespace caffe
