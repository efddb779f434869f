#include "caffe/layers/dropout_layer.hpp"

#include "caffe/ops/random.hpp"
#include "caffe/plan/lowering.hpp"

namespace caffe {

static void LowerDropout(core::Lowering& layer) {
  if (!layer.training()) return layer.SetTop(0, layer.Bottom());
  const float ratio = layer.param().dropout_param().dropout_ratio();
  if (!(ratio >= 0 && ratio < 1)) {
    throw Error("dropout_ratio is ", ratio, "; it must be at least 0, and less than 1");
  }
  const core::Dropout op{ratio, layer.NewRandomStream()};
  layer.SetTop(0, layer.Map(op, {layer.Bottom(), layer.RandomKey()}));
}

REGISTER_OP_LAYER(Dropout, LowerDropout);

}  // namespace caffe
