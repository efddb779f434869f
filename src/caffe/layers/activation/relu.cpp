#include "caffe/layers/relu_layer.hpp"

#include "caffe/net/lowering.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe {

static void LowerReLU(core::Lowering& layer) {
  const float slope = layer.param().relu_param().negative_slope();
  if (slope == 0) return layer.MapBottom(core::Unary<core::Relu>{});
  layer.MapBottom(core::Unary<core::LeakyRelu>{{slope}});
}

REGISTER_OP_LAYER(ReLU, LowerReLU);

}  // namespace caffe
