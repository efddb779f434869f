#include <caffe/lowering.hpp>

/// y = x * erf(softplus(x))
static void LowerSerf(caffe::Lowering& layer) {
  const caffe::Expr x = layer.Bottom();
  layer.SetTop(0, x * Erf(Softplus(x)));
}

REGISTER_OP_LAYER(Serf, LowerSerf);
