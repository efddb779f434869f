#include "caffe/layers/flatten_layer.hpp"
#include "caffe/layers/reshape_layer.hpp"
#include "caffe/net/lowering.hpp"

namespace caffe {
namespace {

using core::Shape;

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

REGISTER_OP_LAYER_CLASS(Flatten, LowerFlatten);
REGISTER_OP_LAYER_CLASS(Reshape, LowerReshape);

}  // namespace caffe
