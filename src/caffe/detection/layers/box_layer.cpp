#include "caffe/layers/box_layer.hpp"

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/detection/kernels/box_finder.hpp"
#include "caffe/model/mode_device.hpp"

namespace caffe {

template <typename Dtype>
void BoxLayer<Dtype>::Backward_cpu(const Blobs<Dtype>&, const vector<bool>& propagate_down,
                                   const Blobs<Dtype>& bottom) {
  for (size_t i = 0; i < propagate_down.size(); ++i) {
    if (propagate_down[i]) bottom[i]->diff_storage().Zero();
  }
}

template <typename Dtype>
core::BoxFinder& BoxLayer<Dtype>::finder() {
  if (finder_ == nullptr || finder_->device() != core::ModeDevice())
    finder_ = std::make_shared<core::BoxFinder>(core::ModeDevice());
  return *finder_;
}

INSTANTIATE_CLASS(BoxLayer);

}  // namespace caffe
