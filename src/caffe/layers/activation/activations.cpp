// Layers that apply one function to each element.
#include <numbers>

#include "caffe/layers/absval_layer.hpp"
#include "caffe/layers/bnll_layer.hpp"
#include "caffe/layers/clip_layer.hpp"
#include "caffe/layers/elu_layer.hpp"
#include "caffe/layers/exp_layer.hpp"
#include "caffe/layers/log_layer.hpp"
#include "caffe/layers/power_layer.hpp"
#include "caffe/layers/prelu_layer.hpp"
#include "caffe/layers/relu6_layer.hpp"
#include "caffe/layers/relu_layer.hpp"
#include "caffe/layers/sigmoid_layer.hpp"
#include "caffe/layers/swish_layer.hpp"
#include "caffe/layers/tanh_layer.hpp"
#include "caffe/layers/threshold_layer.hpp"
#include "caffe/net/expression_lowering.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe {

template <Expr (*kFunction)(const Expr&)>
static void LowerUnary(Lowering& layer) {
  layer.SetTop(0, kFunction(layer.Bottom()));
}

static Expr Leaky(const Expr& x, const Expr& slope) { return Select(x > 0, x, x * slope); }

static void LowerReLU(core::Lowering& layer) {
  const float slope = layer.param().relu_param().negative_slope();
  if (slope == 0) return layer.MapBottom(core::Relu{});
  SetTopElements(layer, Leaky(BottomElements(layer), slope));
}

static void LowerClip(Lowering& layer) {
  const ClipParameter& p = layer.param().clip_param();
  if (!p.has_min() || !p.has_max()) throw Error("clip_param needs both min and max");
  if (p.min() > p.max()) throw Error("min is ", p.min(), ", which is above the max of ", p.max());
  layer.SetTop(0, Clamp(layer.Bottom(), p.min(), p.max()));
}

static void LowerReLU6(Lowering& layer) {
  constexpr float kCeiling = 6;
  const LayerParameter& p = layer.param();
  const float slope =
      p.has_relu6_param() ? p.relu6_param().negative_slope() : p.relu_param().negative_slope();
  const Expr x = layer.Bottom();
  layer.SetTop(
      0, slope == 0 ? Clamp(x, 0, kCeiling) : Select(x > kCeiling, kCeiling, Leaky(x, slope)));
}

static void LowerELU(Lowering& layer) {
  const Expr x = layer.Bottom();
  layer.SetTop(0, Select(x > 0, x, layer.param().elu_param().alpha() * Expm1(x)));
}

static double LogOfBase(double base) {
  if (base == -1) return 1;
  if (base > 0) return std::log(base);
  throw Error("base is ", base, "; use a positive number, or -1 for e");
}

static void LowerExp(Lowering& layer) {
  const ExpParameter& p = layer.param().exp_param();
  const double log_base = LogOfBase(p.base());
  layer.SetTop(0, Exp(log_base * p.scale() * layer.Bottom() + log_base * p.shift()));
}

static void LowerLog(Lowering& layer) {
  const LogParameter& p = layer.param().log_param();
  if (p.base() == 1) throw Error("base is 1, to which there is no logarithm");
  layer.SetTop(0, 1 / LogOfBase(p.base()) * Log(p.scale() * layer.Bottom() + p.shift()));
}

static void LowerPower(core::Lowering& layer) {
  const PowerParameter& p = layer.param().power_param();
  if (p.power() == 1) return layer.MapBottom(core::Linear{p.scale(), p.shift()});
  const Expr x = BottomElements(layer);
  const Expr y = Pow(p.scale() * x + p.shift(), p.power());
  SetTopElements(layer, p.scale() == 0 ? Detach(y) : y);
}

static void LowerSwish(Lowering& layer) {
  const Expr x = layer.Bottom();
  const float beta = layer.param().swish_param().beta();
  const Expr gate = Sigmoid(beta * x);
  layer.SetTop(0, WithDerivative(x * gate, x, gate * (1 + beta * x * (1 - gate))));
}

static void LowerGELU(Lowering& layer) {
  constexpr double kDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2, kCubic = 0.044715;
  const Expr x = layer.Bottom();
  if (layer.param().gelu_param().approximate() == GELUParameter::TANH) {
    // (1 + tanh(u)) / 2 is sigmoid(2 u).
    return layer.SetTop(0, x * Sigmoid(x * (4 * kDensity * kCubic * (x * x) + 4 * kDensity)));
  }
  const Expr share = 0.5 * Erf(x * (1 / std::numbers::sqrt2)) + 0.5;
  layer.SetTop(0, WithDerivative(x * share, x, share + kDensity * x * Exp(-0.5 * (x * x))));
}

static void LowerHardSigmoid(Lowering& layer) {
  const HardSigmoidParameter& p = layer.param().hard_sigmoid_param();
  layer.SetTop(0, Clamp(p.alpha() * layer.Bottom() + p.beta(), 0, 1));
}

static void LowerHardSwish(Lowering& layer) {
  const Expr x = layer.Bottom();
  layer.SetTop(0, x * Clamp(1.0 / 6 * x + 0.5, 0, 1));
}

static void LowerMish(Lowering& layer) {
  const Expr x = layer.Bottom();
  layer.SetTop(0, x * Tanh(Softplus(x)));
}

static void LowerThreshold(core::Lowering& layer) {
  const Expr above = BottomElements(layer) > layer.param().threshold_param().threshold();
  layer.SetTop(0, EmitFormula(layer, above, layer.BottomShape(), /*has_gradient=*/false));
}

static void LowerPReLU(Lowering& layer) {
  const PReLUParameter& p = layer.param().prelu_param();
  if (layer.BottomShape().size() < 2)
    throw Error(layer.DescribeBottom(), "; it needs a batch and a channel axis");
  const Expr slope =
      layer.Parameter(p.has_filler() ? p.filler() : ConstantFill(0.25F), p.channel_shared());
  layer.SetTop(0, Leaky(layer.Bottom(), slope));
}

REGISTER_OP_LAYER(GELU, LowerGELU);
REGISTER_OP_LAYER(HardSigmoid, LowerHardSigmoid);
REGISTER_OP_LAYER(HardSwish, LowerHardSwish);
REGISTER_OP_LAYER(Mish, LowerMish);
REGISTER_OP_LAYER_CLASS(AbsVal, LowerUnary<core::Abs>);
REGISTER_OP_LAYER_CLASS(BNLL, LowerUnary<core::Softplus>);
REGISTER_OP_LAYER_CLASS(Clip, LowerClip);
REGISTER_OP_LAYER_CLASS(ELU, LowerELU);
REGISTER_OP_LAYER_CLASS(Exp, LowerExp);
REGISTER_OP_LAYER_CLASS(Log, LowerLog);
REGISTER_OP_LAYER_CLASS(Power, LowerPower);
REGISTER_OP_LAYER_CLASS(PReLU, LowerPReLU);
REGISTER_OP_LAYER_CLASS(ReLU, LowerReLU);
REGISTER_OP_LAYER_CLASS(ReLU6, LowerReLU6);
REGISTER_OP_LAYER_CLASS(Sigmoid, LowerUnary<core::Sigmoid>);
REGISTER_OP_LAYER_CLASS(Swish, LowerSwish);
REGISTER_OP_LAYER_CLASS(TanH, LowerUnary<core::Tanh>);
REGISTER_OP_LAYER_CLASS(Threshold, LowerThreshold);

}  // namespace caffe
