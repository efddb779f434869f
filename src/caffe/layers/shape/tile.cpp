#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/tile_layer.hpp"
#include "caffe/ops/movement/gather.hpp"

namespace caffe {

static int64_t CountOfTiles(const core::Lowering& layer, int axis) {
  const TileParameter& p = layer.param().tile_param();
  if (layer.bottom_count() == 1) {
    if (!p.has_tiles()) throw Error("tile_param needs tiles, the number of copies");
    if (p.tiles() < 1) throw Error("tiles is ", p.tiles(), "; it must be at least 1");
    return p.tiles();
  }
  if (p.has_tiles()) throw Error("give tiles or a second bottom, but not both");
  const core::Shape model = layer.BottomShape(1);
  const int64_t size = layer.BottomShape()[axis];
  if (axis < model.rank() && size > 0 && model[axis] % size == 0) return model[axis] / size;
  throw Error(layer.DescribeBottom(1), " and ", layer.DescribeBottom(0), "; along axis ", axis,
              ", the former must be a multiple of the latter");
}

static void LowerTile(core::Lowering& layer) {
  core::Shape shape = layer.BottomShape();
  const int axis = shape.Axis(layer.param().tile_param().axis());
  const core::Tile op{shape.count(0, axis), CountOfTiles(layer, axis), shape.count(axis)};
  shape[axis] *= op.tiles;
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, shape));
}

REGISTER_OP_LAYER_CLASS(Tile, LowerTile);

}  // namespace caffe
