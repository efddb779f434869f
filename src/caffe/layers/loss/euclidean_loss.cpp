#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/euclidean_loss_layer.hpp"

namespace caffe {

static void LowerEuclideanLoss(core::Lowering& layer) {
  const auto items = static_cast<double>(std::max<int64_t>(PairedItems(layer)[0], 1));
  const core::Shape shape = layer.BottomShape();
  const Expr difference =
      BottomElements(layer) - ElementsOf(layer, layer.Reshaped(layer.Bottom(1), shape));
  const Expr terms = difference * difference * (0.5 / items);
  layer.SetTop(0, EmitSum(layer, terms, core::Extent::Of(shape)).operand().id);
}

REGISTER_OP_LAYER_CLASS(EuclideanLoss, LowerEuclideanLoss);

}  // namespace caffe
