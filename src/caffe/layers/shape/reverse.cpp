#include "caffe/ops/movement/reverse.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/reverse_layer.hpp"

namespace caffe {

static void LowerReverse(core::Lowering& layer) {
  layer.MapBottom(core::Reverse{layer.BottomShape().Axis(layer.param().reverse_param().axis())});
}

REGISTER_OP_LAYER_CLASS(Reverse, LowerReverse);

}  // namespace caffe
