// The forks' depthwise and N-dimensional convolutions, which are made of Caffe's.
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/conv_dw_layer.hpp"
#include "caffe/layers/depthwise_conv_layer.hpp"
#include "caffe/layers/nd_conv_layer.hpp"
#include "caffe/layers/window_settings.hpp"

namespace caffe {

/// `forced` overrides what the layer says of its group and num_output.
static void EmitDepthwise(core::Lowering& layer, bool forced) {
  ConvolutionParameter p = layer.param().convolution_param();
  const core::Shape x = layer.BottomShape();
  const auto channels = static_cast<uint32_t>(x[x.Axis(p.axis())]);
  if (forced || !p.has_group()) p.set_group(channels);
  if (forced || !p.has_num_output()) p.set_num_output(channels);
  LowerFilters(layer, p);
}

static void LowerDepthwiseConvolution(core::Lowering& layer) {
  EmitDepthwise(layer, /*forced=*/false);
}

static void LowerConvolutionDepthwise(core::Lowering& layer) {
  EmitDepthwise(layer, /*forced=*/true);
}

static void LowerNdConvolution(core::Lowering& layer) {
  LowerFilters(layer, layer.param().convolution_param());
}

static void LowerConvolution3D(core::Lowering& layer) {
  const Convolution3DParameter& given = layer.param().convolution3d_param();
  RequireVideoBottom(layer);
  ConvolutionParameter p;
  p.set_num_output(given.num_output());
  p.set_bias_term(given.bias_term());
  p.set_group(given.group());
  *p.mutable_weight_filler() = given.weight_filler();
  *p.mutable_bias_filler() = given.bias_filler();
  for (const bool frames : {true, false, false}) {
    p.add_kernel_size(frames ? given.kernel_depth() : given.kernel_size());
    p.add_stride(frames ? given.temporal_stride() : given.stride());
    p.add_pad(frames ? given.temporal_pad() : given.pad());
  }
  LowerFilters(layer, p);
}

REGISTER_LAYER_TYPE(Convolution3D, LowerConvolution3D, {.bottoms = 1, .tops = 1});
REGISTER_OP_LAYER_CLASS(ConvolutionDepthwise, LowerConvolutionDepthwise);
REGISTER_OP_LAYER_CLASS(DepthwiseConvolution, LowerDepthwiseConvolution);
REGISTER_OP_LAYER_CLASS(NdConvolution, LowerNdConvolution);

}  // namespace caffe
