// A plugin whose class, type and field have the names of Doppio's own. The variables RIVAL_TYPE and
// RIVAL_FIELD make it register one more of each.
#include <algorithm>
#include <caffe/layer_field.hpp>
#include <caffe/layers/neuron_layer.hpp>

#include "rival.pb.h"

namespace caffe {

static const LayerField<rival::PermuteParameter> kPermuteParam("permute_param");

/// Reverses the elements, and adds `shift`.
template <typename Dtype>
class PermuteLayer : public NeuronLayer<Dtype> {
 public:
  using NeuronLayer<Dtype>::NeuronLayer;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    const rival::PermuteParameter settings = kPermuteParam.Get(this->layer_param_);
    top[0]->CopyFrom(*bottom[0]);
    Dtype* y = top[0]->mutable_cpu_data();
    if (settings.order() == settings.REVERSE) std::reverse(y, y + top[0]->count());
    caffe_add_scalar<Dtype>(top[0]->count(), settings.shift().value(), y);
  }
  void Backward_cpu(const Blobs<Dtype>&, const vector<bool>&, const Blobs<Dtype>&) override {
    NOT_IMPLEMENTED;
  }
};

REGISTER_LAYER_CLASS(Permute);

static const bool kStarted = [] {
  std::puts("rival runs");
  if (const char* type = std::getenv("RIVAL_TYPE")) {
    LayerRegistry<float>::AddCreator(type, NewLayer<PermuteLayer, float>);
  }
  if (const char* name = std::getenv("RIVAL_FIELD")) {
    const LayerField<rival::PermuteParameter> field(name);
  }
  return true;
}();

}  // namespace caffe
