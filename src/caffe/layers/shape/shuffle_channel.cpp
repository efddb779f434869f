#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/shuffle_channel_layer.hpp"
#include "caffe/ops/movement/shuffle.hpp"

namespace caffe {

static void LowerShuffleChannel(core::Lowering& layer) {
  const core::Shape x = layer.BottomShape();
  const int64_t groups = layer.param().shuffle_channel_param().group();
  if (groups == 0 || x.channels() % groups != 0) {
    throw Error("group is ", groups, " but ", layer.DescribeBottom(),
                "; it must divide the channels");
  }
  layer.MapBottom(core::ShuffleChannels{groups, {x.channels()}, {x.channels()}});
}

REGISTER_OP_LAYER_CLASS(ShuffleChannel, LowerShuffleChannel);

}  // namespace caffe
