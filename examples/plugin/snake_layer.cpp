#include <caffe/layer_field.hpp>
#include <caffe/layers/neuron_layer.hpp>

#include "snake.hpp"
#include "snake.pb.h"

namespace snake {

using caffe::Blobs;

static const caffe::LayerField<SnakeParameter> kSnakeParam("snake_param");

template <typename Dtype>
class SnakeLayer : public caffe::NeuronLayer<Dtype> {
 public:
  using caffe::NeuronLayer<Dtype>::NeuronLayer;
  const char* type() const override { return "Snake"; }

  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    snake_.frequency = kSnakeParam.Get(this->layer_param_).frequency();
    // The net adds the file, the line and the layer's name.
    if (!(snake_.frequency > 0)) {
      throw caffe::Error("frequency is ", snake_.frequency, "; it must be positive");
    }
    if (top[0] == bottom[0]) throw caffe::Error("it cannot run in place; rename its top");
  }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    const Dtype* x = bottom[0]->cpu_data();
    Dtype* y = top[0]->mutable_cpu_data();
    for (int i = 0; i < top[0]->count(); ++i) y[i] = snake_.Value(x[i]);
  }

  void Backward_cpu(const Blobs<Dtype>& top, const std::vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    if (!propagate_down[0]) return;
    const Dtype *x = bottom[0]->cpu_data(), *dy = top[0]->cpu_diff();
    Dtype* dx = bottom[0]->mutable_cpu_diff();
    for (int i = 0; i < top[0]->count(); ++i) dx[i] = dy[i] * snake_.Slope(x[i]);
  }

#ifndef CPU_ONLY
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    snake_.ForwardOnGpu(top[0]->count(), bottom[0]->gpu_data(), top[0]->mutable_gpu_data());
  }

  void Backward_gpu(const Blobs<Dtype>& top, const std::vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    if (!propagate_down[0]) return;
    snake_.BackwardOnGpu(top[0]->count(), bottom[0]->gpu_data(), top[0]->gpu_diff(),
                         bottom[0]->mutable_gpu_diff());
  }
#endif

 private:
  Snake<Dtype> snake_{};
};

REGISTER_LAYER_CLASS(Snake);

}  // namespace snake
