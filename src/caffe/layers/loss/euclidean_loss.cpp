#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/euclidean_loss_layer.hpp"
#include "caffe/ops/loss/loss.hpp"

namespace caffe {

static void LowerEuclideanLoss(core::Lowering& layer) {
  const int64_t items = std::max<int64_t>(PairedItems(layer)[0], 1);
  EmitLoss(layer, core::EuclideanLoss{static_cast<double>(items)});
}

REGISTER_OP_LAYER_CLASS(EuclideanLoss, LowerEuclideanLoss);

}  // namespace caffe
