#include <caffe/layer_field.hpp>
#include <caffe/lowering.hpp>

#include "acon.pb.h"

using caffe::Expr;

static const caffe::LayerField<acon::AconParameter> kAconParam("acon_param");

/// A smooth maximum of two lines through 0, whose slopes are learned.
static void LowerAcon(caffe::Lowering& layer) {
  const acon::AconParameter settings = kAconParam.Get(layer.param());
  // The net adds the file, the line and the layer's name.
  if (!(settings.beta() > 0)) {
    throw caffe::Error("beta is ", settings.beta(), "; it must be positive");
  }
  const Expr x = layer.Bottom();
  const Expr upper = layer.Parameter(caffe::ConstantFill(1), settings.channel_shared());
  const Expr lower = layer.Parameter(caffe::ConstantFill(0), settings.channel_shared());
  const Expr gap = (upper - lower) * x;
  layer.SetTop(0, gap * Sigmoid(settings.beta() * gap) + lower * x);
}

REGISTER_OP_LAYER(Acon, LowerAcon);
