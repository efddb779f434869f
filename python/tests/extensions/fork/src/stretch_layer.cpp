#ifndef CAFFE_VERSION
#error "The build's settings must be known before anything is included."
#endif

#include "caffe/layers/stretch_layer.hpp"

namespace caffe {

static_assert(std::is_void_v<decltype(vsSqr(0, nullptr, nullptr))>, "It needs no include.");

template <typename Dtype>
void StretchLayer<Dtype>::Forward_cpu(const vector<Blob<Dtype>*>& in,
                                      const vector<Blob<Dtype>*>& out) {
  const StretchParameter& settings = this->layer_param_.stretch_param();
  CHECK_NE(settings.factor(), 0);
  Dtype* y = out[0]->mutable_cpu_data();
  caffe_cpu_scale<Dtype>(in[0]->count(), settings.factor(), in[0]->cpu_data(), y);
  caffe_add_scalar<Dtype>(in[0]->count(), settings.offset().value(), y);
}

template <typename Dtype>
void StretchLayer<Dtype>::Backward_cpu(const vector<Blob<Dtype>*>& out, const vector<bool>& wanted,
                                       const vector<Blob<Dtype>*>& in) {
  if (!wanted[0]) return;
  caffe_cpu_scale<Dtype>(in[0]->count(), this->layer_param_.stretch_param().factor(),
                         out[0]->cpu_diff(), in[0]->mutable_cpu_diff());
}

#ifdef CPU_ONLY
STUB_GPU(StretchLayer);
#endif

INSTANTIATE_CLASS(StretchLayer);
REGISTER_LAYER_CLASS(Stretch);

}  // namespace caffe
