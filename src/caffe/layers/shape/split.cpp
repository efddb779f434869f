#include "caffe/layers/split_layer.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe {

template <typename Dtype>
void SplitLayer<Dtype>::Lower(core::Lowering& layer) const {
  for (int i = 0; i < layer.top_count(); ++i) {
    if (copies_) {
      layer.SetTop(i, layer.Map(core::View{.copy = true}, {layer.Bottom()}));
    } else {
      layer.ShareTop(i, layer.BottomShape());
    }
  }
}

REGISTER_LOWERED_LAYER(Split);

}  // namespace caffe
