#include "caffe/ops/product/convolution.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/conv_layer.hpp"
#include "caffe/layers/deconv_layer.hpp"

namespace caffe {

using core::Shape;
using core::ValueId;

void LowerFilters(core::Lowering& layer, const ConvolutionParameter& p, bool transposed) {
  RequireOneBottomShape(layer);
  const Shape bottom = layer.BottomShape();
  const int axis = bottom.Axis(p.axis());
  const Shape image = Shape{bottom.count(0, axis)}.Join(bottom.Slice(axis, bottom.rank()));
  const core::ConvGeometry geometry = ReadConvGeometry(p, image.rank() - 2);

  const int64_t inputs = image.channels();
  const int64_t outputs = RequireOutputs(p.num_output());
  const int64_t groups = geometry.groups;
  if (inputs == 0) throw Error(layer.DescribeBottom(), ", which has no channels");
  if (groups == 0 || inputs % groups != 0 || outputs % groups != 0) {
    throw Error("group is ", groups, "; it must divide both the bottom's ", inputs,
                " channels and num_output, which is ", outputs);
  }
  const Shape result =
      transposed ? geometry.InputShape(image, outputs) : geometry.OutputShape(image, outputs);
  const Shape top = bottom.Slice(0, axis).Join(result.Slice(1, result.rank()));

  const Shape filters =
      transposed ? Shape{inputs, outputs / groups} : Shape{outputs, inputs / groups};
  const ValueId weights = RoundedIfQuantized(
      layer, layer.Param(0, filters.Join(Shape(geometry.kernel)), p.weight_filler()), transposed);
  const ValueId bias = p.bias_term() ? layer.Param(1, {outputs}, p.bias_filler()) : core::kAbsent;

  for (int i = 0; i < layer.bottom_count(); ++i) {
    const ValueId x = layer.Reshaped(layer.Bottom(i), image);
    ValueId y = transposed ? layer.Emit(core::ConvolutionDataGrad{geometry}, {x, weights}, result)
                           : layer.Emit(core::Convolution{geometry}, {x, weights, bias}, result);
    if (transposed && p.bias_term()) y = ScaleChannels(layer, y, core::kAbsent, bias);
    layer.SetTop(i, layer.Reshaped(y, top));
  }
}

namespace {

void LowerConvolution(core::Lowering& layer) {
  LowerFilters(layer, layer.param().convolution_param());
}

void LowerDeconvolution(core::Lowering& layer) {
  LowerFilters(layer, layer.param().convolution_param(), /*transposed=*/true);
}

}  // namespace

REGISTER_OP_LAYER_CLASS(Convolution, LowerConvolution);
REGISTER_OP_LAYER_CLASS(Deconvolution, LowerDeconvolution);

}  // namespace caffe
