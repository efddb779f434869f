#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/parameter_layer.hpp"

namespace caffe {

static void LowerParameter(core::Lowering& layer) {
  const auto& dims = layer.param().parameter_param().shape().dim();
  const core::Shape shape(std::vector<int64_t>(dims.begin(), dims.end()));
  layer.SetTop(0, layer.Param(0, shape, ConstantFill(0)));
}

REGISTER_OP_LAYER_CLASS(Parameter, LowerParameter);

}  // namespace caffe
