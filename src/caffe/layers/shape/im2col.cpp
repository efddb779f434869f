#include "caffe/ops/product/im2col.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/im2col_layer.hpp"

namespace caffe {

static void LowerIm2col(core::Lowering& layer) {
  const ConvolutionParameter& p = layer.param().convolution_param();
  const core::Shape x = layer.BottomShape();
  const int channels = x.Axis(p.axis());
  const core::ConvGeometry geometry = ReadConvGeometry(p, x.rank() - channels - 1);
  if (geometry.rank() == 0) {
    throw Error(layer.DescribeBottom(), ", with no spatial axis after axis ", p.axis());
  }
  core::Im2col op{.planes = x.count(0, channels + 1)};
  core::Shape top = x;
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    op.AddAxis(x[channels + 1 + axis], geometry.kernel[axis], geometry.stride[axis],
               geometry.pad[axis], geometry.dilation[axis]);
    top[channels] *= geometry.kernel[axis];
    top[channels + 1 + axis] = op.axes[axis].windows;
  }
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, top));
}

REGISTER_OP_LAYER_CLASS(Im2col, LowerIm2col);

}  // namespace caffe
