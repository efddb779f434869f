#include "caffe/ops/product/fold.hpp"

#include <cmath>

#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {
namespace {

template <typename T>
void RunFoldNormalize(const FoldNormalize& op, const Signature& operands, const Launch& launch) {
  using F = FoldNormalize;
  const T* weights = launch.in<T>(F::kWeights);
  const T* bias = launch.in<T>(F::kBias);
  const T* gamma = launch.in<T>(F::kGamma);
  const T* beta = launch.in<T>(F::kBeta);
  const T* mean_sum = launch.in<T>(F::kMeanSum);
  const T* variance_sum = launch.in<T>(F::kVarianceSum);
  const T* weight_sum = launch.in<T>(F::kWeightSum);
  T* folded_weights = launch.out<T>(F::kFoldedWeights);
  T* folded_bias = launch.out<T>(F::kFoldedBias);
  auto* scales = static_cast<double*>(launch.workspace);
  const Shape& shape = operands.in[F::kWeights].shape;
  const double epsilon = op.epsilon;

  ForEach(launch, shape[0], [=] CAFFE_HOST_DEVICE(int64_t c) {
    double scale = gamma != nullptr ? gamma[c] : 1;
    double shift = bias != nullptr ? bias[c] : 0;
    if (mean_sum != nullptr) {
      const double share = weight_sum == nullptr ? 1 : *weight_sum == 0 ? 0 : 1.0 / *weight_sum;
      scale /= std::sqrt(variance_sum[c] * share + epsilon);
      shift -= mean_sum[c] * share;
    }
    scales[c] = scale;
    folded_bias[c] = static_cast<T>(scale * shift + (beta != nullptr ? beta[c] : 0));
  });
  const int64_t row = shape.count(1);
  ForEach(launch, shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    folded_weights[i] = static_cast<T>(scales[i / row] * weights[i]);
  });
}

const bool kFoldRegistered = Register<FoldNormalize>(
    RunFoldNormalize<float>, RunFoldNormalize<double>,
    [](const FoldNormalize&, const Signature& operands) { return operands.in[0].shape[0]; });

}  // namespace
}  // namespace caffe::core::reference
