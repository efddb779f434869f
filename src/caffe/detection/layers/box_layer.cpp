#include "caffe/layers/box_layer.hpp"

#include "caffe/compiler/runtime/storage.hpp"

namespace caffe {

template <typename Dtype>
void BoxLayer<Dtype>::Backward_cpu(const Blobs<Dtype>&, const vector<bool>& propagate_down,
                                   const Blobs<Dtype>& bottom) {
  for (size_t i = 0; i < propagate_down.size(); ++i) {
    if (propagate_down[i]) bottom[i]->diff_storage().Zero();
  }
}

INSTANTIATE_CLASS(BoxLayer);

}  // namespace caffe
