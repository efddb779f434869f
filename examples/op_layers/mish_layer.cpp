#include <caffe/lowering.hpp>

/// y = x * tanh(softplus(x))
static void LowerMish(caffe::Lowering& layer) {
  const caffe::Expr x = layer.Bottom();
  layer.SetTop(0, x * Tanh(Softplus(x)));
}

REGISTER_OP_LAYER(Mish, LowerMish);
