#pragma once

#include "caffe/blob.hpp"
#include "caffe/neuron_layers.hpp"

namespace caffe {

/// y = factor * x + offset, written as the layers of forks are.
template <typename Dtype>
class StretchLayer : public NeuronLayer<Dtype> {
 public:
  explicit StretchLayer(const LayerParameter& param) : NeuronLayer<Dtype>(param) {}
  virtual inline const char* type() const { return "Stretch"; }

 protected:
  virtual void Forward_cpu(const vector<Blob<Dtype>*>& in, const vector<Blob<Dtype>*>& out);
  virtual void Forward_gpu(const vector<Blob<Dtype>*>& in, const vector<Blob<Dtype>*>& out);
  virtual void Backward_cpu(const vector<Blob<Dtype>*>& out, const vector<bool>& wanted,
                            const vector<Blob<Dtype>*>& in);
  virtual void Backward_gpu(const vector<Blob<Dtype>*>& out, const vector<bool>& wanted,
                            const vector<Blob<Dtype>*>& in);

#ifdef USE_CUDNN
  cudnnTensorDescriptor_t unused_ = nullptr;
#endif
};

}  // namespace caffe
