// Layers whose tops are a selection of the elements of a bottom or a parameter.
#include "caffe/layers/batch_reindex_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/crop_layer.hpp"
#include "caffe/layers/embed_layer.hpp"
#include "caffe/layers/im2col_layer.hpp"
#include "caffe/layers/parameter_layer.hpp"
#include "caffe/layers/silence_layer.hpp"
#include "caffe/layers/tile_layer.hpp"
#include "caffe/ops/movement/gather.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/product/im2col.hpp"

namespace caffe {

static void LowerBatchReindex(core::Lowering& layer) {
  const core::Shape items = layer.BottomShape(0);
  const core::Shape indices = layer.BottomShape(1);
  if (items.rank() == 0) throw Error(layer.DescribeBottom(0), "; it needs a batch axis");
  if (indices.rank() != 1) throw Error(layer.DescribeBottom(1), "; the indices need one axis");
  layer.SetTop(
      0, layer.Emit(core::Gather{items.batch(), items.count(1)}, {layer.Bottom(0), layer.Bottom(1)},
                    indices.Join(items.Slice(1, items.rank()))));
}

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

static void LowerEmbed(core::Lowering& layer) {
  const EmbedParameter& p = layer.param().embed_param();
  if (p.input_dim() == 0) throw Error("input_dim is 0 or missing; it must be at least 1");
  const core::Gather op{p.input_dim(), RequireOutputs(p.num_output())};
  const core::Shape indices = layer.BottomShape();
  const core::ValueId table = layer.Param(0, {op.rows, op.width}, p.weight_filler());
  core::ValueId y = layer.Emit(op, {table, layer.Bottom()}, indices.Join({op.width}));
  if (p.bias_term()) {
    y = EmitScaleAndBias(layer, y, indices.rank(), indices.rank() + 1, core::kAbsent,
                         layer.Param(1, {op.width}, p.bias_filler()));
  }
  layer.SetTop(0, y);
}

static void LowerIm2col(core::Lowering& layer) {
  const ConvolutionParameter& p = layer.param().convolution_param();
  const core::Shape x = layer.BottomShape();
  const int channels = x.Axis(p.axis());
  const core::ConvGeometry geometry = ReadConvGeometry(p, x.rank() - channels - 1);
  if (geometry.rank() == 0) {
    throw Error(layer.DescribeBottom(), ", with no spatial axis after axis ", p.axis());
  }
  core::Im2col op{.planes = x.count(0, channels + 1)};
  core::Shape top = x;
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    op.AddAxis(x[channels + 1 + axis], geometry.kernel[axis], geometry.stride[axis],
               geometry.pad[axis], geometry.dilation[axis]);
    top[channels] *= geometry.kernel[axis];
    top[channels + 1 + axis] = op.axes[axis].windows;
  }
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, top));
}

static void LowerParameter(core::Lowering& layer) {
  const auto& dims = layer.param().parameter_param().shape().dim();
  const core::Shape shape(std::vector<int64_t>(dims.begin(), dims.end()));
  layer.SetTop(0, layer.Param(0, shape, core::ConstantFill(0)));
}

static void LowerSilence(core::Lowering&) {}

static void LowerTile(core::Lowering& layer) {
  const TileParameter& p = layer.param().tile_param();
  if (!p.has_tiles()) throw Error("tile_param needs tiles, the number of copies");
  if (p.tiles() < 1) throw Error("tiles is ", p.tiles(), "; it must be at least 1");
  core::Shape shape = layer.BottomShape();
  const int axis = shape.Axis(p.axis());
  const core::Tile op{shape.count(0, axis), p.tiles(), shape.count(axis)};
  shape[axis] *= op.tiles;
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, shape));
}

REGISTER_OP_LAYER(BatchReindex, LowerBatchReindex);
REGISTER_OP_LAYER(Crop, LowerCrop);
REGISTER_OP_LAYER(Embed, LowerEmbed);
REGISTER_OP_LAYER(Im2col, LowerIm2col);
REGISTER_OP_LAYER(Parameter, LowerParameter);
REGISTER_OP_LAYER(Silence, LowerSilence);
REGISTER_OP_LAYER(Tile, LowerTile);

}  // namespace caffe
