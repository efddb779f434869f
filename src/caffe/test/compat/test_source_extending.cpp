// The names that layers and solvers written for BVLC Caffe use. The functions of ExtendingNames are
// compiled and linked for both element types, but not run: other files test what the names do.
#include "caffe/user_config.hpp"  // As users' code gets it, before any other header.

#include "caffe/common_layers.hpp"
#include "caffe/data_layers.hpp"
#include "caffe/internal_thread.hpp"
#include "caffe/layers/cudnn_conv_layer.hpp"
#include "caffe/layers/cudnn_deconv_layer.hpp"
#include "caffe/layers/cudnn_lcn_layer.hpp"
#include "caffe/layers/cudnn_lrn_layer.hpp"
#include "caffe/layers/cudnn_pooling_layer.hpp"
#include "caffe/layers/cudnn_relu_layer.hpp"
#include "caffe/layers/cudnn_sigmoid_layer.hpp"
#include "caffe/layers/cudnn_softmax_layer.hpp"
#include "caffe/layers/cudnn_tanh_layer.hpp"
#include "caffe/loss_layers.hpp"
#include "caffe/neuron_layers.hpp"
#include "caffe/sgd_solvers.hpp"
#include "caffe/test/support/net_fixture.hpp"
#include "caffe/test/support/use.hpp"
#include "caffe/test/test_caffe_main.hpp"
#include "caffe/test/test_gradient_check_util.hpp"
#include "caffe/util/blocking_queue.hpp"
#include "caffe/util/device_alternate.hpp"
#include "caffe/util/im2col.hpp"
#include "caffe/util/math_functions.hpp"
#include "caffe/util/mkl_alternate.hpp"
#include "caffe/util/rng.hpp"

// The library may have been built with these from folders that its tests are not given.
#if __has_include(<cudnn.h>) || !defined(USE_CUDNN)
#include "caffe/util/cudnn.hpp"
#include "caffe/vision_layers.hpp"
#endif
#if __has_include(<nccl.h>)
#include "caffe/util/nccl.hpp"
#endif
#ifndef CPU_ONLY
#include "caffe/util/gpu_util.cuh"
#endif

namespace extending_program {

using namespace caffe;

/// y = x + its one blob. Declared and defined apart, as forks do it.
template <typename Dtype>
class ForkShiftLayer : public Layer<Dtype> {
 public:
  explicit ForkShiftLayer(const LayerParameter& param) : Layer<Dtype>(param) {}
  void LayerSetUp(const vector<Blob<Dtype>*>&, const vector<Blob<Dtype>*>&) override {
    this->blobs_.emplace_back(new Blob<Dtype>(1, 1, 1, 1));
    const shared_ptr<Filler<Dtype>> filler(
        GetFiller<Dtype>(this->layer_param_.bias_param().filler()));
    filler->Fill(this->blobs_[0].get());
    this->param_propagate_down_.assign(1, this->phase_ == TRAIN);
  }
  void Reshape(const vector<Blob<Dtype>*>& in, const vector<Blob<Dtype>*>& out) override {
    out[0]->ReshapeLike(*in[0]);
  }
  void ToProto(LayerParameter* param, bool diff) override { Layer<Dtype>::ToProto(param, diff); }
  const char* type() const override { return "ForkShift"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int MinBottomBlobs() const override { return 1; }
  int MaxBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 1; }
  bool EqualNumBottomTopBlobs() const override { return true; }
  bool AutoTopBlobs() const override { return false; }
  bool AllowForceBackward(const int) const override { return true; }

 protected:
  void CheckBlobCounts(const vector<Blob<Dtype>*>& in, const vector<Blob<Dtype>*>& out) override {
    Layer<Dtype>::CheckBlobCounts(in, out);
  }
  void Forward_cpu(const vector<Blob<Dtype>*>& in, const vector<Blob<Dtype>*>& out) override {
    caffe_copy(in[0]->count(), in[0]->cpu_data(), out[0]->mutable_cpu_data());
    caffe_add_scalar(in[0]->count(), this->blobs_[0]->cpu_data()[0], out[0]->mutable_cpu_data());
  }
  void Backward_cpu(const vector<Blob<Dtype>*>& out, const vector<bool>& wanted,
                    const vector<Blob<Dtype>*>& in) override {
    if (wanted[0]) caffe_copy(in[0]->count(), out[0]->cpu_diff(), in[0]->mutable_cpu_diff());
    for (const Dtype dy : out[0]->host_diff()) this->blobs_[0]->mutable_cpu_diff()[0] += dy;
  }
  void Forward_gpu(const vector<Blob<Dtype>*>&, const vector<Blob<Dtype>*>&) override;
  void Backward_gpu(const vector<Blob<Dtype>*>&, const vector<bool>&,
                    const vector<Blob<Dtype>*>&) override;

  DISABLE_COPY_AND_ASSIGN(ForkShiftLayer);
};

#ifdef CPU_ONLY
STUB_GPU(ForkShiftLayer)  // Which is STUB_GPU_FORWARD and STUB_GPU_BACKWARD, each with NO_GPU.
#else
template <typename Dtype>
void ForkShiftLayer<Dtype>::Forward_gpu(const vector<Blob<Dtype>*>&, const vector<Blob<Dtype>*>&) {
  NOT_IMPLEMENTED;
}
template <typename Dtype>
void ForkShiftLayer<Dtype>::Backward_gpu(const vector<Blob<Dtype>*>&, const vector<bool>&,
                                         const vector<Blob<Dtype>*>&) {
  NOT_IMPLEMENTED;
}
// Which is INSTANTIATE_LAYER_GPU_FORWARD and INSTANTIATE_LAYER_GPU_BACKWARD.
INSTANTIATE_LAYER_GPU_FUNCS(ForkShiftLayer)
#endif
REGISTER_LAYER_CLASS(ForkShift);

/// Gives batches of one image, which is a pixel of 3 before its transformation.
template <typename Dtype>
class ForkPixelsLayer : public BasePrefetchingDataLayer<Dtype> {
 public:
  using BasePrefetchingDataLayer<Dtype>::BasePrefetchingDataLayer;
  ~ForkPixelsLayer() override { this->StopInternalThread(); }
  void DataLayerSetUp(const vector<Blob<Dtype>*>&, const vector<Blob<Dtype>*>& out) override {
    CHECK(this->transform_param_.has_scale());
    this->transformed_data_.Reshape(1, 1, 1, 1);
    out[0]->ReshapeLike(this->transformed_data_);
    for (const auto& batch : this->prefetch_) batch->data_.ReshapeLike(*out[0]);
  }

 protected:
  void load_batch(Batch<Dtype>* batch) override {
    Datum pixel;
    pixel.set_channels(1);
    pixel.set_height(1);
    pixel.set_width(1);
    pixel.add_float_data(3);
    this->transformed_data_.set_cpu_data(batch->data_.mutable_cpu_data());
    this->data_transformer_->Transform(pixel, &this->transformed_data_);
    if (this->output_labels_) batch->label_.Reshape(1, 1, 1, 1);
  }
};
INSTANTIATE_CLASS(ForkPixelsLayer);

template <typename Dtype>
shared_ptr<Layer<Dtype>> NewForkPixels(const LayerParameter& param) {
  return shared_ptr<Layer<Dtype>>(new ForkPixelsLayer<Dtype>(param));
}
REGISTER_LAYER_CREATOR(ForkPixels, NewForkPixels);

/// Moves each weight by the rate, against the sign of its gradient.
template <typename Dtype>
class ForkSignSolver : public SGDSolver<Dtype> {
 public:
  using SGDSolver<Dtype>::SGDSolver;

 protected:
  void ClipGradients() override { SGDSolver<Dtype>::ClipGradients(); }
  void Normalize(int id) override { SGDSolver<Dtype>::Normalize(id); }
  void Regularize(int id) override { SGDSolver<Dtype>::Regularize(id); }
  void ComputeUpdateValue(int id, Dtype rate) override {
    Blob<Dtype>& weights = *this->net_->learnable_params()[id];
    caffe_cpu_sign(weights.count(), weights.cpu_diff(), this->temp_[id]->mutable_cpu_data());
    caffe_cpu_scale(weights.count(), rate, this->temp_[id]->cpu_data(), weights.mutable_cpu_diff());
  }
  void OtherNames() {
    Use(this->param_, this->iter_, this->history_, this->update_);
    this->Test();
    this->TestAll();
  }
};
INSTANTIATE_CLASS(ForkSignSolver);

template <typename Dtype>
Solver<Dtype>* NewForkSignAlias(const SolverParameter& param) {
  return new ForkSignSolver<Dtype>(param);
}
REGISTER_SOLVER_CLASS(ForkSign);
REGISTER_SOLVER_CREATOR(ForkSignAlias, NewForkSignAlias);

template <typename T>
class ExtendingNames : public InternalThread {
 public:
  string name;
  int n = 0;
  T a = 0;
  const T* x = nullptr;
  T* y = nullptr;
  const int* sizes = nullptr;

  void Layers(Layer<T>& layer, const vector<Blob<T>*>& blobs) {
    static_assert(std::is_base_of_v<LossLayer<T>, SoftmaxWithLossLayer<T>> &&
                  std::is_base_of_v<NeuronLayer<T>, ReLULayer<T>> &&
                  std::is_base_of_v<BaseDataLayer<T>, MemoryDataLayer<T>> &&
                  std::is_base_of_v<BaseConvolutionLayer<T>, CuDNNConvolutionLayer<T>> &&
                  std::is_base_of_v<Layer<T>, InnerProductLayer<T>>);
    layer.SetUp(blobs, blobs);
    a = layer.Forward(blobs, blobs);
    layer.Backward(blobs, {true}, blobs);
    layer.set_loss(0, layer.loss(0));
    layer.set_param_propagate_down(0, layer.param_propagate_down(0));
    Use(layer.blobs(), LayerRegistry<T>::CreateLayer(layer.layer_param()),
        LayerRegistry<T>::LayerTypeList(), SolverRegistry<T>::SolverTypeList(),
        LayerRegisterer<T>(name, NewForkPixels<T>), SolverRegisterer<T>(name, NewForkSignAlias<T>));
    LayerRegistry<T>::AddCreator(name, LayerRegistry<T>::Registry()[name]);
    SolverRegistry<T>::AddCreator(name, SolverRegistry<T>::Registry()[name]);
  }

  void LayerTests(Layer<T>* layer, Net<T>& net, const vector<Blob<T>*>& blobs) {
    static_assert(std::is_same_v<typename MultiDeviceTest<CPUDevice<T>>::Dtype, T> &&
                  std::is_class_v<TestDtypesAndDevices>);
    GradientChecker<T> checker(a, a), with_kink(a, a, 1701, 0, a);
    checker.CheckGradient(layer, blobs, blobs);
    checker.CheckGradientExhaustive(layer, blobs, blobs, 0);
    checker.CheckGradientEltwise(layer, blobs, blobs);
    checker.CheckGradientSingle(layer, blobs, blobs, -1, 0, 0);
    with_kink.CheckGradientNet(net, blobs);
  }

  void Fillers(const FillerParameter& p, Blob<T>* blob) {
    ConstantFiller<T>(p).Fill(blob);
    Use(UniformFiller<T>(p), GaussianFiller<T>(p), PositiveUnitballFiller<T>(p), XavierFiller<T>(p),
        MSRAFiller<T>(p), BilinearFiller<T>(p));
  }

  void InternalThreadEntry() override {
    BlockingQueue<Batch<T>*> queue;
    while (!must_stop()) queue.push(queue.pop());
    if (!is_started()) StartInternalThread();
  }

  void CpuMath(int* ints, unsigned int* bits) {
    caffe_cpu_gemm<T>(CblasNoTrans, CblasTrans, n, n, n, 1, x, x, 0, y);
    caffe_cpu_gemv<T>(CblasTrans, n, n, 1, x, x, 0, y);
    caffe_cpu_axpby(n, a, x, a, y);
    caffe_powx(n, x, a, y);
    caffe_memset(n, 0, y);
    caffe_set(n, 0, ints);
    caffe_copy(n, sizes, ints);
    for (auto f : {caffe_axpy<T>, caffe_cpu_scale<T>}) f(n, a, x, y);
    for (auto f : {caffe_set<T>, caffe_scal<T>, caffe_add_scalar<T>}) f(n, a, y);
    for (auto f : {caffe_add<T>, caffe_sub<T>, caffe_mul<T>, caffe_div<T>}) f(n, x, x, y);
    for (auto f : {caffe_copy<T>, caffe_sqr<T>, caffe_sqrt<T>, caffe_exp<T>, caffe_log<T>,
                   caffe_abs<T>, caffe_cpu_sign<T>, caffe_cpu_sgnbit<T>, caffe_cpu_fabs<T>}) {
      f(n, x, y);
    }
    for (auto f : {caffe_rng_uniform<T>, caffe_rng_gaussian<T>}) f(n, a, a, y);
    caffe_rng_bernoulli(n, a, ints);
    caffe_rng_bernoulli(n, a, bits);
    rng_t* engine = caffe_rng();
    shuffle(y, y + n, engine);
    shuffle(y, y + n);
    Use(caffe_cpu_dot(n, x, x), caffe_cpu_strided_dot(n, x, 1, x, 2), caffe_cpu_asum(n, x),
        caffe_sign(a), caffe_nextafter(a), caffe_rng_rand());
    for (auto f : {im2col_cpu<T>, col2im_cpu<T>}) f(x, n, n, n, 3, 3, 0, 0, 1, 1, 1, 1, y);
    for (auto f : {im2col_nd_cpu<T>, col2im_nd_cpu<T>}) {
      f(x, n, sizes, sizes, sizes, sizes, sizes, sizes, y);
    }
  }

#ifndef CPU_ONLY
  void GpuMath(int* ints, unsigned int* bits) {
    caffe_gpu_gemm<T>(CblasNoTrans, CblasTrans, n, n, n, 1, x, x, 0, y);
    caffe_gpu_gemv<T>(CblasTrans, n, n, 1, x, x, 0, y);
    caffe_gpu_axpby(n, a, x, a, y);
    caffe_gpu_powx(n, x, a, y);
    caffe_gpu_scal(n, a, y);
    caffe_gpu_memset(n, 0, y);
    caffe_gpu_memcpy(n, x, y);
    for (auto f : {caffe_gpu_axpy<T>, caffe_gpu_scale<T>}) f(n, a, x, y);
    for (auto f : {caffe_gpu_set<T>, caffe_gpu_add_scalar<T>}) f(n, a, y);
    for (auto f : {caffe_gpu_add<T>, caffe_gpu_sub<T>, caffe_gpu_mul<T>, caffe_gpu_div<T>,
                   caffe_gpu_dot<T>}) {
      f(n, x, x, y);
    }
    for (auto f : {caffe_gpu_abs<T>, caffe_gpu_exp<T>, caffe_gpu_log<T>, caffe_gpu_sqrt<T>,
                   caffe_gpu_sign<T>, caffe_gpu_sgnbit<T>, caffe_gpu_fabs<T>, caffe_gpu_asum<T>}) {
      f(n, x, y);
    }
    caffe_gpu_rng_uniform(n, bits);
    caffe_gpu_rng_uniform(n, a, a, y);
    caffe_gpu_rng_gaussian(n, a, a, y);
    caffe_gpu_rng_bernoulli(n, a, ints);
    for (auto f : {im2col_gpu<T>, col2im_gpu<T>}) f(x, n, n, n, 3, 3, 0, 0, 1, 1, 1, 1, y);
    for (auto f : {im2col_nd_gpu<T>, col2im_nd_gpu<T>}) {
      f(x, n, n, sizes, sizes, sizes, sizes, sizes, sizes, y);
    }
  }

  /// The arguments stand for the variables that nvcc gives a kernel.
  void Kernel(dim3 threadIdx, dim3 blockIdx, dim3 blockDim, dim3 gridDim) {
    static_assert(CAFFE_CUDA_NUM_THREADS == 512 && CAFFE_GET_BLOCKS(513) == 2);
    static_assert(std::is_same_v<decltype(caffe_gpu_atomic_add(a, y)), T>);
    CUDA_KERNEL_LOOP(i, n) { y[i] = x[i]; }
    CUDA_POST_KERNEL_CHECK;
    CUDA_CHECK(cudaDeviceSynchronize());
    CUBLAS_CHECK(cublasSetStream(Caffe::cublas_handle(), nullptr));
    CURAND_CHECK(curandSetStream(Caffe::curand_generator(), nullptr));
  }
#endif
};
INSTANTIATE_CLASS(ExtendingNames);

// These are inline and never called, so they are compiled but need neither library to link.

#ifdef NCCL_CHECK
inline void NcclNames(float* x, ncclComm_t ranks) {
  NCCL_CHECK(ncclBcast(x, 1, nccl::dataType<float>::type, 0, ranks, nullptr));
}
#endif

#ifdef CUDNN_CHECK
inline void CudnnNames(cudnnHandle_t handle, cudnnTensorDescriptor_t tensor,
                       cudnnFilterDescriptor_t filter, cudnnConvolutionDescriptor_t convolution,
                       cudnnPoolingDescriptor_t pooling, cudnnPoolingMode_t mode,
                       cudnnActivationDescriptor_t activation, float* x) {
  static_assert(CUDNN_VERSION_MIN(9, 0, 0) && !CUDNN_VERSION_MIN(99, 0, 0));
  static_assert(cudnn::dataType<double>::type == CUDNN_DATA_DOUBLE);
  cudnn::createTensor4dDesc<float>(&tensor);
  cudnn::setTensor4dDesc<float>(&tensor, 1, 2, 3, 4);
  cudnn::setTensor4dDesc<float>(&tensor, 1, 2, 3, 4, 24, 12, 4, 1);
  cudnn::createFilterDesc<float>(&filter, 1, 2, 3, 3);
  cudnn::createConvolutionDesc<float>(&convolution);
  cudnn::setConvolutionDesc<float>(&convolution, tensor, filter, 0, 0, 1, 1);
  cudnn::createPoolingDesc<float>(&pooling, PoolingParameter::MAX, &mode, 2, 2, 0, 0, 2, 2);
  cudnn::createActivationDescriptor<float>(&activation, CUDNN_ACTIVATION_RELU);
  CUDNN_CHECK(cudnnActivationForward(handle, activation, cudnn::dataType<float>::one, tensor, x,
                                     cudnn::dataType<float>::zero, tensor, x));
}
#endif

template <typename Dtype>
class ForkSources : public CPUDeviceTest<Dtype> {};
TYPED_TEST_SUITE(ForkSources, TestDtypes);

TYPED_TEST(ForkSources, LayersAndSolverTrainTogether) {
  SolverParameter param;
  param.set_base_lr(0.25);
  param.set_lr_policy("fixed");
  *param.mutable_net_param() = ParseNet(R"(
    layer { name: 'x' type: 'ForkPixels' top: 'x' transform_param { scale: 2 } }
    layer { name: 'y' type: 'ForkShift' bottom: 'x' top: 'y' loss_weight: 7
            bias_param { filler { value: 1 } } })");
  for (const char* type : {"ForkSign", "ForkSignAlias"}) {
    param.set_type(type);
    const shared_ptr<Solver<TypeParam>> solver(SolverRegistry<TypeParam>::CreateSolver(param));
    solver->Step(3);
    EXPECT_EQ(solver->net()->Forward()[0]->cpu_data()[0], 3 * 2 + 1 - 3 * 0.25);
  }
}

TEST(ForkVectorMath, HasMklsNames) {
  const float four = 4, minus = -2;
  const double nine = 9;
  const auto unary = [](void (*function)(int, const float*, float*), float x) {
    function(1, &x, &x);
    return x;
  };
  const auto binary = [&](void (*function)(int, const float*, const float*, float*)) {
    float y = 0;
    function(1, &four, &minus, &y);
    return y;
  };
  EXPECT_FLOAT_EQ(unary(vsSqr, 4), 16);
  EXPECT_FLOAT_EQ(unary(vsSqrt, 4), 2);
  EXPECT_FLOAT_EQ(unary(vsExp, 4), std::exp(four));
  EXPECT_FLOAT_EQ(unary(vsLn, 4), std::log(four));
  EXPECT_FLOAT_EQ(unary(vsAbs, -2), 2);
  EXPECT_FLOAT_EQ(binary(vsAdd), 2);
  EXPECT_FLOAT_EQ(binary(vsSub), 6);
  EXPECT_FLOAT_EQ(binary(vsMul), -8);
  EXPECT_FLOAT_EQ(binary(vsDiv), -2);

  double y = 0;
  vdPowx(1, &nine, 1.5, &y);
  EXPECT_DOUBLE_EQ(y, 27);
  cblas_daxpby(1, 2, &nine, 1, -1, &y, 1);
  EXPECT_DOUBLE_EQ(y, -9);
  cblas_daxpby<>(1, 2, &nine, 1, 4, &y, 1);  // Ours, whatever the BLAS has.
  EXPECT_DOUBLE_EQ(y, -18);
}

}  // namespace extending_program
