#include "caffe/ops/normalization/layer_norm.hpp"

#include <cmath>

#include "caffe/backend/reference/loops.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::reference {

/// What normalises one pixel: (x - mean) * gain.
struct PixelMoments {
  double mean, gain;
};

static ClassAxes PixelAxes(const Signature& operands) {
  const Shape& x = operands.in[LayerNorm::kX].shape;
  return {x.batch(), x.channels(), x.pixels()};
}

/// `x` is the pixel's first channel.
template <typename T>
CAFFE_HOST_DEVICE PixelMoments MomentsOfPixel(const LayerNorm& op, ClassAxes axes, const T* x) {
  double mean = 0, squares = 0;
  for (int64_t c = 0; c < axes.classes && op.centred; ++c) mean += x[c * axes.inner];
  mean /= static_cast<double>(axes.classes);
  for (int64_t c = 0; c < axes.classes; ++c)
    squares += (x[c * axes.inner] - mean) * (x[c * axes.inner] - mean);
  return {mean, 1 / std::sqrt(squares / static_cast<double>(axes.classes) + op.epsilon)};
}

template <typename T>
void RunLayerNorm(const LayerNorm& op, const Signature& operands, const Launch& launch) {
  const ClassAxes axes = PixelAxes(operands);
  const T *x = launch.in<T>(LayerNorm::kX), *gamma = launch.in<T>(LayerNorm::kGamma);
  const T* beta = launch.in<T>(LayerNorm::kBeta);
  T* y = launch.out<T>();
  ForEach(launch, axes.samples(), [=] CAFFE_HOST_DEVICE(int64_t pixel) {
    const PixelMoments moments = MomentsOfPixel(op, axes, x + axes.First(pixel));
    for (int64_t c = 0, i = axes.First(pixel); c < axes.classes; ++c, i += axes.inner) {
      const auto unit = static_cast<T>((x[i] - moments.mean) * moments.gain);
      y[i] = unit * (gamma != nullptr ? gamma[c] : T(1)) + (beta != nullptr ? beta[c] : T(0));
    }
  });
}

template <typename T>
void RunLayerNormGrad(const Grad<LayerNorm>& grad, const Signature& operands,
                      const Launch& launch) {
  const LayerNorm op = grad.forward;
  const ClassAxes axes = PixelAxes(operands);
  const T *x = launch.in<T>(LayerNorm::kX), *gamma = launch.in<T>(LayerNorm::kGamma);
  const T *dy = launch.in<T>(LayerNorm::kDy), *addend = launch.in<T>(LayerNorm::kGradAddend);
  T *dx = launch.out<T>(LayerNorm::kX), *dgamma = launch.out<T>(LayerNorm::kGamma);
  T* dbeta = launch.out<T>(LayerNorm::kBeta);
  auto* saved = static_cast<PixelMoments*>(launch.workspace);
  ForEach(launch, axes.samples(), [=] CAFFE_HOST_DEVICE(int64_t pixel) {
    const int64_t first = axes.First(pixel);
    const PixelMoments moments = saved[pixel] = MomentsOfPixel(op, axes, x + first);
    if (dx == nullptr) return;
    double plain = 0, along = 0;
    for (int64_t c = 0, i = first; c < axes.classes; ++c, i += axes.inner) {
      const double term = dy[i] * (gamma != nullptr ? gamma[c] : T(1));
      plain += op.centred ? term : 0;
      along += term * (x[i] - moments.mean) * moments.gain;
    }
    for (int64_t c = 0, i = first; c < axes.classes; ++c, i += axes.inner) {
      const double term = dy[i] * (gamma != nullptr ? gamma[c] : T(1));
      const double shared = plain + along * (x[i] - moments.mean) * moments.gain;
      dx[i] = static_cast<T>(moments.gain * (term - shared / static_cast<double>(axes.classes)));
      if (addend != nullptr) dx[i] += addend[i];
    }
  });
  for (T* result : {dgamma, dbeta, launch.out<T>(LayerNorm::kGradSums)}) {
    const T* terms = result == dgamma || result == dbeta ? dy : dx;
    const bool of_gamma = result == dgamma;
    SumEach(
        launch, result != nullptr ? axes.classes : 0, axes.samples(),
        [=] CAFFE_HOST_DEVICE(int64_t c, int64_t pixel) {
          const int64_t i = axes.First(pixel) + c * axes.inner;
          return terms[i] * (of_gamma ? (x[i] - saved[pixel].mean) * saved[pixel].gain : 1.0);
        },
        [=] CAFFE_HOST_DEVICE(int64_t c, double sum) { result[c] = static_cast<T>(sum); });
  }
}

static int64_t MomentsOfAllPixels(const Grad<LayerNorm>&, const Signature& operands) {
  return 2 * PixelAxes(operands).samples();
}

[[maybe_unused]] static const bool kLayerNormKernels[] = {
    Register<LayerNorm>(RunLayerNorm<float>, RunLayerNorm<double>),
    Register<Grad<LayerNorm>>(RunLayerNormGrad<float>, RunLayerNormGrad<double>,
                              MomentsOfAllPixels),
};

}  // namespace caffe::core::reference
