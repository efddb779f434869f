#include "caffe/net/expression_lowering.hpp"

namespace caffe::core {

ValueId EmitScaleAndBias(Lowering& layer, ValueId x, int first, int last, ValueId scale,
                         ValueId bias) {
  const Shape shape = layer.shape(x);
  const int64_t size = shape.count(first, last);
  // Other axes than the batch and the channels are first viewed as the channels.
  const bool aligned = last <= 2 || size == 1;
  const Shape view = aligned ? shape : Shape{shape.count(0, first), size, shape.count(last)};
  const int64_t batch = aligned && first == 0 && last > 0 ? shape.batch() : 1;
  const Extent extent{batch, batch == 0 ? shape.count(1, last) : size / batch, 1};
  Expr y = ElementsOf(layer, layer.Reshaped(x, view));
  if (scale != kAbsent) y = y * Expr({scale, extent});
  if (bias != kAbsent) y = y + Expr({bias, extent});
  return layer.Reshaped(EmitFormula(layer, y, view), shape);
}

}  // namespace caffe::core
