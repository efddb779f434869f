#include "caffe/backend/cuda/kernels/softmax_samples.cuh"

namespace caffe::core::cuda {
namespace {

template <typename T>
__global__ void SoftmaxKernel(DependentLaunch dependency, ScoreLayout layout, const T* x,
                              float* y) {
  dependency.Wait();
  const SampleSlice slice(layout);
  SampleSoftmax(slice, x).Store(y);
}

__global__ void SoftmaxGradKernel(DependentLaunch dependency, ScoreLayout layout, const float* dy,
                                  const float* y, float* dx) {
  dependency.Wait();
  const SampleSlice slice(layout);
  const float expected = slice.Sum([&](int at) { return dy[at] * y[at]; });
  slice.ForEach([&](int, int at) { dx[at] = y[at] * (dy[at] - expected); });
}

Kernel MakeSoftmax(const Softmax& op, const Target&, const Signature& signature) {
  const ScoreLayout layout(op.axes, signature.in[0]);
  return WithType(signature.in[0].dtype, [&]<typename T>(T) {
    return Kernel{[=](const Launch& launch) {
      LaunchEach(SoftmaxKernel<T>, layout.threads(), launch.stream, layout, launch.in<T>(0),
                 launch.out<float>());
    }};
  });
}

Kernel MakeSoftmaxGrad(const Grad<Softmax>& op, const Target&, const Signature& signature) {
  return {[layout = ScoreLayout(op.forward.axes, signature.in[1])](const Launch& launch) {
    LaunchEach(SoftmaxGradKernel, layout.threads(), launch.stream, layout, launch.in<float>(0),
               launch.in<float>(1), launch.out<float>());
  }};
}

const bool kSoftmaxProvided =
    Provide<Softmax>(
        Backend::kCuda,
        [](const Softmax& op, const Target&, Signature& s) {
          return ChooseScores(op.axes, s, s.in[0], {&s.out[0]});
        },
        MakeSoftmax) &&
    Provide<Grad<Softmax>>(
        Backend::kCuda,
        [](const Grad<Softmax>& op, const Target&, Signature& s) {
          s.in[1].dtype = DType::kF32;
          return ChooseScores(op.forward.axes, s, s.in[1], {&s.in[0], &s.out[0]});
        },
        MakeSoftmaxGrad);

}  // namespace
}  // namespace caffe::core::cuda
