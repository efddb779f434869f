// Dropout and DropPath.
#include "caffe/layers/drop_path_layer.hpp"
#include "caffe/layers/dropout_layer.hpp"
#include "caffe/net/expression_lowering.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/random.hpp"

namespace caffe {

static void LowerDropout(core::Lowering& layer) {
  const DropoutParameter& p = layer.param().dropout_param();
  const bool drops = layer.training() || p.sample_weights_test();
  core::ValueId y = layer.Bottom();
  if (!drops && p.scale_train()) return layer.SetTop(0, y);
  const float ratio = p.dropout_ratio();
  if (!(ratio >= 0 && ratio < 1)) {
    throw Error("dropout_ratio is ", ratio, "; it must be at least 0, and less than 1");
  }
  if (drops) y = layer.Map(core::Dropout{ratio, layer.NewRandomStream()}, {y, layer.RandomKey()});
  layer.SetTop(0, p.scale_train() ? y : layer.Map(core::Linear{1.0 - ratio}, {y}));
}

static void LowerDropPath(core::Lowering& layer) {
  const float ratio = layer.param().drop_path_param().ratio();
  if (!(ratio >= 0 && ratio < 1))
    throw Error("ratio is ", ratio, "; it must be at least 0, and less than 1");
  if (!layer.training() || ratio == 0) return layer.SetTop(0, layer.Bottom());
  const core::Fill uniform{core::Fill::Kind::kUniform, 0, 1, layer.NewRandomStream()};
  const Expr draw =
      ElementsOf(layer, layer.Emit(uniform, {layer.RandomKey()}, {layer.BottomShape().batch()}));
  SetTopElements(layer, BottomElements(layer) * Select(draw < ratio, 0, 1 / (1.0 - ratio)));
}

REGISTER_OP_LAYER_CLASS(DropPath, LowerDropPath);
REGISTER_OP_LAYER_CLASS(Dropout, LowerDropout);

}  // namespace caffe
