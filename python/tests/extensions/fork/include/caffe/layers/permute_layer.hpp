#pragma once

#include "caffe/layers/neuron_layer.hpp"

namespace caffe {

/// Has the header, class and type of one of Doppio's layers. It negates, if `negate` is set.
template <typename Dtype>
class PermuteLayer : public NeuronLayer<Dtype> {
 public:
  explicit PermuteLayer(const LayerParameter& param) : NeuronLayer<Dtype>(param) {}

 protected:
  void Forward_cpu(const vector<Blob<Dtype>*>& bottom, const vector<Blob<Dtype>*>& top) override;
  void Backward_cpu(const vector<Blob<Dtype>*>&, const vector<bool>&,
                    const vector<Blob<Dtype>*>&) override {}

  Dtype sign() const { return this->layer_param_.permute_param().negate() ? -1 : 1; }
};

}  // namespace caffe
