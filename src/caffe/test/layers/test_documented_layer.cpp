// The layer that docs/reference/layers.md shows how to write.
#include "caffe/layers/neuron_layer.hpp"
#include "caffe/test/support/layer_test.hpp"

namespace caffe {

template <typename Dtype>
class SquareLayer : public NeuronLayer<Dtype> {
 public:
  using NeuronLayer<Dtype>::NeuronLayer;
  const char* type() const override { return "Square"; }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    caffe_sqr(top[0]->count(), bottom[0]->cpu_data(), top[0]->mutable_cpu_data());
  }
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    if (!propagate_down[0]) return;
    Dtype* dx = bottom[0]->mutable_cpu_diff();
    caffe_mul(top[0]->count(), top[0]->cpu_diff(), bottom[0]->cpu_data(), dx);
    caffe_scal(top[0]->count(), Dtype(2), dx);
  }
};

REGISTER_LAYER_CLASS(Square);

const vector<LayerCase> kSquareCases = {
    {"Square", "type: 'Square'", {Reals({2, 3, 5, 7})}, Each([](double x) { return x * x; })},
};
INSTANTIATE_LAYER_TESTS(Documented, kSquareCases);

}  // namespace caffe
