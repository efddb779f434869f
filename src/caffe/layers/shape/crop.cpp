#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/crop_layer.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe {

/// The `size` slices of `x` along `axis` from `offset` on.
static core::ValueId Narrowed(core::Lowering& layer, core::ValueId x, int axis, int64_t offset,
                              int64_t size) {
  core::Shape shape = layer.shape(x);
  const core::Slice op{axis, {offset, size, shape[axis] - offset - size}};
  std::vector<core::Result> parts;
  for (const int64_t part : op.sizes) {
    shape[axis] = part;
    parts.push_back({.shape = shape, .optional = parts.size() != 1});
  }
  return layer.EmitAll(op, {x}, parts)[1];
}

static void LowerCrop(core::Lowering& layer) {
  const CropParameter& p = layer.param().crop_param();
  const core::Shape whole = layer.BottomShape(0);
  const core::Shape model = layer.BottomShape(1);
  const int first = whole.Axis(p.axis());
  if (model.rank() < whole.rank()) {
    throw Error(layer.DescribeBottom(0), " but ", layer.DescribeBottom(1), ", with fewer axes");
  }
  if (p.offset_size() > 1 && p.offset_size() != whole.rank() - first) {
    throw Error("there are ", p.offset_size(), " offsets for ", whole.rank() - first,
                " cropped axes; give one for all, or one for each");
  }
  core::ValueId y = layer.Bottom(0);
  for (int axis = first; axis < whole.rank(); ++axis) {
    const int64_t offset =
        p.offset().empty() ? 0 : p.offset(p.offset_size() > 1 ? axis - first : 0);
    if (offset + model[axis] > whole[axis]) {
      throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1), "; along axis ", axis,
                  ", a crop of ", model[axis], " at offset ", offset, " does not fit into ",
                  whole[axis]);
    }
    if (model[axis] < whole[axis]) y = Narrowed(layer, y, axis, offset, model[axis]);
  }
  layer.SetTop(0, y);
}

REGISTER_OP_LAYER_CLASS(Crop, LowerCrop);
// Its net works out its offsets (net/auto_crop.hpp).
REGISTER_LAYER_TYPE(AutoCrop, LowerCrop, {.bottoms = 2, .tops = 1});

}  // namespace caffe
