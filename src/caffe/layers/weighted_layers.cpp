// Layers that multiply their bottoms by learned weights.
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/conv_layer.hpp"
#include "caffe/layers/deconv_layer.hpp"
#include "caffe/layers/inner_product_layer.hpp"
#include "caffe/ops/convolution.hpp"

namespace caffe {
namespace {

using core::Shape;
using core::ValueId;

/// One of a convolution's settings, which has a value for each spatial axis.
struct SpatialSetting {
  const char* name;
  const google::protobuf::RepeatedField<uint32_t>& values;
  /// Below `least` if the setting must be given.
  int64_t fallback, least;
  /// The other way to give it, for two axes: PREFIX_h and PREFIX_w.
  const char* prefix = "";
  bool has_pair = false;
  int64_t height = 0, width = 0;

  std::vector<int64_t> PerAxis(int rank) const {
    return has_pair ? FromPair(rank) : FromList(rank);
  }

  std::vector<int64_t> FromPair(int rank) const {
    if (!values.empty())
      throw Error("give ", name, ", or ", prefix, "_h and ", prefix, "_w; not both");
    if (rank != 2) {
      throw Error("there are ", rank, " spatial axes, but ", prefix, "_h and ", prefix,
                  "_w are for two; use ", name);
    }
    if (height < least || width < least) {
      throw Error("with ", prefix, "_h ", height, " and ", prefix, "_w ", width,
                  ", one is missing or too small; both must be at least ", least);
    }
    return {height, width};
  }

  std::vector<int64_t> FromList(int rank) const {
    if (values.empty() && fallback < least && rank > 0) throw Error("a ", name, " must be given");
    if (values.size() > 1 && values.size() != rank) {
      throw Error("there are ", values.size(), " values of ", name, " for ", rank,
                  " spatial axes; give one for all, or one for each");
    }
    std::vector<int64_t> result(rank, fallback);
    for (int axis = 0; axis < rank && !values.empty(); ++axis) {
      result[axis] = values.Get(values.size() == 1 ? 0 : axis);
      if (result[axis] < least || result[axis] > std::numeric_limits<int>::max()) {
        throw Error(name, " is ", result[axis], "; it must be at least ", least, " and fit an int");
      }
    }
    return result;
  }
};

core::ConvGeometry ReadConvGeometry(const ConvolutionParameter& p, int rank) {
  if (rank > core::ConvGeometry::kMaxRank) {
    throw Error("there are ", rank, " spatial axes; the limit is ", core::ConvGeometry::kMaxRank);
  }
  const SpatialSetting kernel{
      "kernel_size", p.kernel_size(), 0, 1, "kernel", p.has_kernel_h() || p.has_kernel_w(),
      p.kernel_h(),  p.kernel_w()};
  const SpatialSetting stride{
      "stride",     p.stride(),  1, 1, "stride", p.has_stride_h() || p.has_stride_w(),
      p.stride_h(), p.stride_w()};
  const SpatialSetting pad{"pad",     p.pad(),  0, 0, "pad", p.has_pad_h() || p.has_pad_w(),
                           p.pad_h(), p.pad_w()};
  const SpatialSetting dilation{"dilation", p.dilation(), 1, 1};
  return {kernel.PerAxis(rank), stride.PerAxis(rank), pad.PerAxis(rank), dilation.PerAxis(rank),
          p.group()};
}

int64_t RequireOutputs(uint32_t num_output) {
  if (num_output == 0) throw Error("num_output is 0 or missing; it must be at least 1");
  return num_output;
}

void LowerFilters(core::Lowering& layer, bool transposed) {
  const ConvolutionParameter& p = layer.param().convolution_param();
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
  const ValueId weights = layer.Param(0, filters.Join(Shape(geometry.kernel)), p.weight_filler());
  const ValueId bias = p.bias_term() ? layer.Param(1, {outputs}, p.bias_filler()) : core::kAbsent;

  for (int i = 0; i < layer.bottom_count(); ++i) {
    const ValueId x = layer.Reshaped(layer.Bottom(i), image);
    ValueId y = transposed ? layer.Emit(core::ConvolutionDataGrad{geometry}, {x, weights}, result)
                           : layer.Emit(core::Convolution{geometry}, {x, weights, bias}, result);
    if (transposed && p.bias_term()) y = ScaleChannels(layer, y, core::kAbsent, bias);
    layer.SetTop(i, layer.Reshaped(y, top));
  }
}

void LowerConvolution(core::Lowering& layer) { LowerFilters(layer, /*transposed=*/false); }
void LowerDeconvolution(core::Lowering& layer) { LowerFilters(layer, /*transposed=*/true); }

void LowerInnerProduct(core::Lowering& layer) {
  const InnerProductParameter& p = layer.param().inner_product_param();
  const Shape bottom = layer.BottomShape();
  const int axis = bottom.Axis(p.axis());
  const int64_t rows = bottom.count(0, axis);
  const int64_t inputs = bottom.count(axis);
  const int64_t outputs = RequireOutputs(p.num_output());

  const Shape matrix = p.transpose() ? Shape{inputs, outputs} : Shape{outputs, inputs};
  const ValueId weights = layer.Param(0, matrix, p.weight_filler());
  const ValueId bias = p.bias_term() ? layer.Param(1, {outputs}, p.bias_filler()) : core::kAbsent;
  const ValueId x = layer.Reshaped(layer.Bottom(), {rows, inputs});
  const ValueId y =
      layer.Emit(core::InnerProduct{p.transpose()}, {x, weights, bias}, {rows, outputs});
  layer.SetTop(0, layer.Reshaped(y, bottom.Slice(0, axis).Join({outputs})));
}

}  // namespace

REGISTER_OP_LAYER(Convolution, LowerConvolution);
REGISTER_OP_LAYER(Deconvolution, LowerDeconvolution);
REGISTER_OP_LAYER(InnerProduct, LowerInnerProduct);

}  // namespace caffe
