#include "caffe/ops/product/batch_fold.hpp"

#include <cmath>

#include "caffe/backend/reference/channels.hpp"
#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {
namespace {

template <typename T>
void RunGram(const Gram& /*op*/, const Signature& operands, const Launch& launch) {
  const Channels s = Channels::Of(operands.in[0].shape);
  const T* x = launch.in<T>(0);
  T* products = launch.out<T>(Gram::kProducts);
  T* sums = launch.out<T>(Gram::kSums);
  // The row after the last stands for a channel of ones.
  SumEach(
      launch, (s.channels + 1) * s.channels, s.members(),
      [=] CAFFE_HOST_DEVICE(int64_t i, int64_t member) -> double {
        const int64_t row = i / s.channels;
        const double value = x[s.Member(i % s.channels, member)];
        return row == s.channels ? value : value * x[s.Member(row, member)];
      },
      [=] CAFFE_HOST_DEVICE(int64_t i, double sum) {
        (i / s.channels == s.channels ? sums[i % s.channels] : products[i]) = static_cast<T>(sum);
      });
}

template <typename T>
void RunFoldBatch(const FoldBatch& op, const Signature& operands, const Launch& launch) {
  using F = FoldBatch;
  const int64_t outputs = operands.in[F::kWeights].shape[0];
  const int64_t inputs = operands.in[F::kWeights].shape[1];
  const auto pixels = static_cast<double>(op.pixels);
  const T* weights = launch.in<T>(F::kWeights);
  const T* products = launch.in<T>(F::kProducts);
  const T* sums = launch.in<T>(F::kSums);
  T* spread = launch.out<T>(F::kSpread);
  SumEach(
      launch, outputs * inputs, inputs,
      [=] CAFFE_HOST_DEVICE(int64_t i, int64_t j) -> double {
        const int64_t k = i % inputs;
        return weights[i - k + j] * (products[j * inputs + k] - sums[j] / pixels * sums[k]);
      },
      [=] CAFFE_HOST_DEVICE(int64_t i, double sum) { spread[i] = static_cast<T>(sum / pixels); });

  const T* bias = launch.in<T>(F::kBias);
  const T* gamma = launch.in<T>(F::kGamma);
  const T* beta = launch.in<T>(F::kBeta);
  const T* centre = launch.in<T>(F::kCentre);
  const T* mean_sum = launch.in<T>(F::kMeanSum);
  const T* variance_sum = launch.in<T>(F::kVarianceSum);
  const T* weight_sum = launch.in<T>(F::kWeightSum);
  T* folded_weights = launch.out<T>(F::kFoldedWeights);
  T* folded_bias = launch.out<T>(F::kFoldedBias);
  T* moments = launch.out<T>(F::kMoments);
  T* new_mean_sum = launch.out<T>(F::kNewMeanSum);
  T* new_variance_sum = launch.out<T>(F::kNewVarianceSum);
  T* new_weight_sum = launch.out<T>(F::kNewWeightSum);
  ForEach(launch, outputs, [=] CAFFE_HOST_DEVICE(int64_t n) {
    double mean = 0;
    double variance = 0;
    for (int64_t k = 0; k < inputs; ++k) {
      mean += weights[n * inputs + k] * (sums[k] / pixels);
      variance += static_cast<double>(weights[n * inputs + k]) * spread[n * inputs + k];
    }
    if (variance < 0) variance = 0;
    const double inverse = 1 / std::sqrt(variance + op.epsilon);
    const double scale = gamma != nullptr ? gamma[n] * inverse : inverse;
    for (int64_t i = n * inputs; i < (n + 1) * inputs; ++i)
      folded_weights[i] = static_cast<T>(scale * weights[i]);
    folded_bias[n] = static_cast<T>((beta != nullptr ? beta[n] : 0) - scale * mean);
    moments[n] = static_cast<T>(mean);
    moments[outputs + n] = static_cast<T>(inverse);
    if (new_mean_sum == nullptr) return;
    if (bias != nullptr) mean += bias[n];
    for (int64_t k = 0; k < inputs; ++k)
      mean += static_cast<double>(weights[n * inputs + k]) * centre[k];
    if (pixels > 1) variance *= pixels / (pixels - 1);
    new_mean_sum[n] = static_cast<T>(op.decay * mean_sum[n] + op.batch_weight * mean);
    new_variance_sum[n] = static_cast<T>(op.decay * variance_sum[n] + op.batch_weight * variance);
    if (n == 0 && new_weight_sum != nullptr)
      *new_weight_sum = static_cast<T>(op.decay * *weight_sum + op.batch_weight);
  });
}

template <typename T>
void RunFoldBatchGrad(const Grad<FoldBatch>& op, const Signature& operands, const Launch& launch) {
  using F = FoldBatch;
  const int64_t outputs = operands.in[F::kGradWeights].shape[0];
  const int64_t inputs = operands.in[F::kGradWeights].shape[1];
  const auto pixels = static_cast<double>(op.forward.pixels);
  const T* dfolded = launch.in<T>(F::kDFoldedWeights);
  const T* dshift = launch.in<T>(F::kDFoldedBias);
  const T* weights = launch.in<T>(F::kGradWeights);
  const T* gamma = launch.in<T>(F::kGradGamma);
  const T* sums = launch.in<T>(F::kGradSums);
  const T* moments = launch.in<T>(F::kGradMoments);
  const T* spread = launch.in<T>(F::kGradSpread);
  T* dweights = launch.out<T>(F::kWeights);
  T* dbias = launch.out<T>(F::kBias);
  T* dgamma = launch.out<T>(F::kGamma);
  T* dbeta = launch.out<T>(F::kBeta);
  // What the statistics add to the gradient of the unfolded result r is slope * r + offset.
  auto* slopes = static_cast<double*>(launch.workspace);
  double* offsets = slopes + outputs;
  ForEach(launch, outputs, [=] CAFFE_HOST_DEVICE(int64_t n) {
    const auto centred = [&](int64_t k) {
      return dfolded[n * inputs + k] - dshift[n] * (sums[k] / pixels);
    };
    double dscale = 0;
    for (int64_t k = 0; k < inputs; ++k) dscale += centred(k) * weights[n * inputs + k];
    const double inverse = moments[outputs + n];
    const double scale = gamma != nullptr ? gamma[n] * inverse : inverse;
    const double pull = -dscale * scale * inverse * inverse;
    for (int64_t k = 0; dweights != nullptr && k < inputs; ++k)
      dweights[n * inputs + k] = static_cast<T>(scale * centred(k) + pull * spread[n * inputs + k]);
    if (dbias != nullptr) dbias[n] = 0;
    if (dgamma != nullptr) dgamma[n] = static_cast<T>(dscale * inverse);
    if (dbeta != nullptr) dbeta[n] = dshift[n];
    slopes[n] = pull / pixels;
    offsets[n] = -scale * dshift[n] / pixels - slopes[n] * moments[n];
  });

  T* dproducts = launch.out<T>(F::kProducts);
  T* dsums = launch.out<T>(F::kSums);
  if (dproducts == nullptr) return;
  SumEach(
      launch, (inputs + 1) * inputs, outputs,
      [=] CAFFE_HOST_DEVICE(int64_t i, int64_t n) -> double {
        const int64_t row = i / inputs;
        return weights[n * inputs + i % inputs] *
               (row == inputs ? offsets[n] : slopes[n] * weights[n * inputs + row]);
      },
      [=] CAFFE_HOST_DEVICE(int64_t i, double sum) {
        (i / inputs == inputs ? dsums[i % inputs] : dproducts[i]) = static_cast<T>(sum);
      });
}

const bool kBatchFoldRegistered[] = {
    Register<Gram>(RunGram<float>, RunGram<double>),
    Register<FoldBatch>(RunFoldBatch<float>, RunFoldBatch<double>),
    Register<Grad<FoldBatch>>(RunFoldBatchGrad<float>, RunFoldBatchGrad<double>,
                              [](const Grad<FoldBatch>&, const Signature& operands) {
                                return 2 * operands.in[FoldBatch::kGradWeights].shape[0];
                              }),
};

}  // namespace
}  // namespace caffe::core::reference
