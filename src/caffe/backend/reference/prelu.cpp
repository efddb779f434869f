#include "caffe/ops/prelu.hpp"

#include "caffe/backend/reference/long_loops.hpp"

namespace caffe::core::reference {

/// result = values where x is positive, and slope * values elsewhere.
template <typename T>
void ScaleWhereNegative(const Launch& launch, const Prelu& op, const T* x, const T* slopes,
                        const T* values, T* result) {
  ForEachRun(launch, op.outer * op.channels, op.inner,
             [=] CAFFE_HOST_DEVICE(int64_t plane, int64_t from, int64_t to) {
               const T slope = slopes[plane % op.channels];
               for (int64_t i = plane * op.inner + from; i < plane * op.inner + to; ++i) {
                 result[i] = values[i] * (x[i] > 0 ? T(1) : slope);
               }
             });
}

template <typename T>
void RunPrelu(const Prelu& op, const Signature&, const Launch& launch) {
  const T* x = launch.in<T>(0);
  ScaleWhereNegative(launch, op, x, launch.in<T>(1), x, launch.out<T>());
}

template <typename T>
void RunPreluGrad(const Grad<Prelu>& grad, const Signature&, const Launch& launch) {
  const Prelu op = grad.forward;
  const T* dy = launch.in<T>(0);
  const T* x = launch.in<T>(1);
  T* dx = launch.out<T>(0);
  T* dslopes = launch.out<T>(1);
  if (dx != nullptr) ScaleWhereNegative(launch, op, x, launch.in<T>(2), dy, dx);
  if (dslopes == nullptr) return;
  SumEachLong(
      launch, op.channels, op.outer * op.inner,
      [=] CAFFE_HOST_DEVICE(int64_t channel, int64_t j) {
        const int64_t i = (j / op.inner * op.channels + channel) * op.inner + j % op.inner;
        return x[i] > 0 ? T(0) : dy[i] * x[i];
      },
      [=] CAFFE_HOST_DEVICE(int64_t channel, double sum) {
        dslopes[channel] = static_cast<T>(sum);
      });
}

[[maybe_unused]] static const bool kPreluKernels[] = {
    Register<Prelu>(RunPrelu<float>, RunPrelu<double>),
    Register<Grad<Prelu>>(RunPreluGrad<float>, RunPreluGrad<double>, PartialSums),
};

}  // namespace caffe::core::reference
