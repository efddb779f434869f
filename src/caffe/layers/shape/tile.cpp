#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/tile_layer.hpp"
#include "caffe/ops/movement/gather.hpp"

namespace caffe {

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

REGISTER_OP_LAYER_CLASS(Tile, LowerTile);

}  // namespace caffe
