#include "caffe/layers/stretch_layer.hpp"
#include "caffe/util/gpu_util.cuh"

namespace caffe {

template <typename Dtype>
__global__ void AddStretched(int count, Dtype factor, const Dtype* x, Dtype* y) {
  CUDA_KERNEL_LOOP(i, count) { caffe_gpu_atomic_add(factor * x[i], y + i); }
}

template <typename Dtype>
void StretchLayer<Dtype>::Forward_gpu(const vector<Blob<Dtype>*>& in,
                                      const vector<Blob<Dtype>*>& out) {
  const StretchParameter& settings = this->layer_param_.stretch_param();
  const int count = in[0]->count();
  CHECK_GT(count, 0);
  caffe_gpu_set<Dtype>(count, settings.offset().value(), out[0]->mutable_gpu_data());
  AddStretched<Dtype><<<CAFFE_GET_BLOCKS(count), CAFFE_CUDA_NUM_THREADS>>>(
      count, settings.factor(), in[0]->gpu_data(), out[0]->mutable_gpu_data());
  CUDA_POST_KERNEL_CHECK;
}

template <typename Dtype>
void StretchLayer<Dtype>::Backward_gpu(const vector<Blob<Dtype>*>& out, const vector<bool>& wanted,
                                       const vector<Blob<Dtype>*>& in) {
  if (!wanted[0]) return;
  caffe_gpu_scale<Dtype>(in[0]->count(), this->layer_param_.stretch_param().factor(),
                         out[0]->gpu_diff(), in[0]->mutable_gpu_diff());
}

INSTANTIATE_LAYER_GPU_FUNCS(StretchLayer);

}  // namespace caffe
