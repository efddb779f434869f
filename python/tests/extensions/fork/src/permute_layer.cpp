#include "caffe/layers/permute_layer.hpp"

namespace caffe {

template <typename Dtype>
void PermuteLayer<Dtype>::Forward_cpu(const vector<Blob<Dtype>*>& bottom,
                                      const vector<Blob<Dtype>*>& top) {
  caffe_cpu_scale(top[0]->count(), sign(), bottom[0]->cpu_data(), top[0]->mutable_cpu_data());
}

INSTANTIATE_CLASS(PermuteLayer);
REGISTER_LAYER_CLASS(Permute);

}  // namespace caffe
