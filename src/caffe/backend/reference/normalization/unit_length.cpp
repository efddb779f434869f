#include "caffe/ops/normalization/unit_length.hpp"

#include <cmath>

#include "caffe/backend/reference/long_loops.hpp"

namespace caffe::core::reference {

static int64_t DotProductScratch(const UnitLength& op, const Signature&) {
  return kPartialSums + op.axes.samples();
}
static int64_t DotProductScratch(const Grad<UnitLength>& grad, const Signature& operands) {
  return DotProductScratch(grad.forward, operands);
}

/// For each sample, the sum of a * b over its classes. The results lie in the workspace.
template <typename T>
const double* DotProducts(const Launch& launch, ClassAxes axes, const T* a, const T* b) {
  double* sums = AfterPartialSums(launch);
  if (axes.inner == 1) {
    SumEachLong(
        launch, axes.outer, axes.classes,
        [=] CAFFE_HOST_DEVICE(int64_t n, int64_t c) {
          return static_cast<double>(a[n * axes.classes + c]) * b[n * axes.classes + c];
        },
        [=] CAFFE_HOST_DEVICE(int64_t n, double sum) { sums[n] = sum; });
    return sums;
  }
  ForEachRun(launch, axes.outer, axes.inner,
             [=] CAFFE_HOST_DEVICE(int64_t n, int64_t from, int64_t to) {
               double* __restrict own = sums + n * axes.inner;
               for (int64_t j = from; j < to; ++j) own[j] = 0;
               for (int64_t c = 0; c < axes.classes; ++c) {
                 const int64_t plane = (n * axes.classes + c) * axes.inner;
                 for (int64_t j = from; j < to; ++j)
                   own[j] += static_cast<double>(a[plane + j]) * b[plane + j];
               }
             });
  return sums;
}

template <typename T>
void RunUnitLength(const UnitLength& op, const Signature&, const Launch& launch) {
  const ClassAxes axes = op.axes;
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>(UnitLength::kY);
  T* gains = launch.out<T>(UnitLength::kGains);
  const double* squares = DotProducts(launch, axes, x, x);
  ForEach(launch, axes.samples(), [=] CAFFE_HOST_DEVICE(int64_t sample) {
    gains[sample] = static_cast<T>(1 / std::sqrt(squares[sample] + op.epsilon));
  });
  ForEachRun(launch, axes.outer * axes.classes, axes.inner,
             [=] CAFFE_HOST_DEVICE(int64_t plane, int64_t from, int64_t to) {
               const T* gain = gains + plane / axes.classes * axes.inner;
               for (int64_t j = from; j < to; ++j)
                 y[plane * axes.inner + j] = x[plane * axes.inner + j] * gain[j];
             });
}

template <typename T>
void RunUnitLengthGrad(const Grad<UnitLength>& grad, const Signature&, const Launch& launch) {
  const ClassAxes axes = grad.forward.axes;
  const T* dy = launch.in<T>(0);
  const T* y = launch.in<T>(1);
  const T* gains = launch.in<T>(2);
  T* dx = launch.out<T>();
  const double* along = DotProducts(launch, axes, dy, y);
  ForEachRun(launch, axes.outer * axes.classes, axes.inner,
             [=] CAFFE_HOST_DEVICE(int64_t plane, int64_t from, int64_t to) {
               const int64_t sample = plane / axes.classes * axes.inner;
               for (int64_t j = from; j < to; ++j) {
                 const int64_t i = plane * axes.inner + j;
                 dx[i] = gains[sample + j] * (dy[i] - y[i] * static_cast<T>(along[sample + j]));
               }
             });
}

[[maybe_unused]] static const bool kUnitLengthKernels[] = {
    Register<UnitLength>(RunUnitLength<float>, RunUnitLength<double>, DotProductScratch),
    Register<Grad<UnitLength>>(RunUnitLengthGrad<float>, RunUnitLengthGrad<double>,
                               DotProductScratch),
};

}  // namespace caffe::core::reference
