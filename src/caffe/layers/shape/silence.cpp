#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/silence_layer.hpp"

namespace caffe {

static void LowerSilence(core::Lowering&) {}

REGISTER_OP_LAYER_CLASS(Silence, LowerSilence);

}  // namespace caffe
