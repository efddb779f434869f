// The ranks exchange two sums for each channel. Doubles keep the variance from cancelling.
#include "caffe/ops/normalization/rank_moments.hpp"

#include "caffe/backend/reference/loops.hpp"
#include "caffe/comm/communicator.hpp"

namespace caffe::core::reference {
namespace {

template <typename OpT>
int64_t RoomForRankSums(const OpT& /*op*/, const Signature& operands) {
  return 2 * operands.out[0].shape.count() + 1;
}

template <typename T>
void RunRankMoments(const RankMoments& op, const Signature& operands, const Launch& launch) {
  const int64_t channels = operands.out[0].shape.count();
  const auto members = static_cast<double>(op.members);
  auto* sums = static_cast<double*>(launch.workspace);
  const T* own_mean = launch.in<T>(RankMoments::kOwnMean);
  const T* own_variance = launch.in<T>(RankMoments::kOwnVariance);
  ForEach(launch, channels, [=] CAFFE_HOST_DEVICE(int64_t c) {
    const double mean = own_mean[c];
    sums[c] = members * mean;
    sums[channels + c] = members * (own_variance[c] + mean * mean);
    if (c == 0) sums[2 * channels] = members;
  });
  op.ranks->Sum(sums, 2 * channels + 1, DType::kF64, launch.stream);
  T* means = launch.out<T>(RankMoments::kMean);
  T* variances = launch.out<T>(RankMoments::kVariance);
  T* unbiased = launch.out<T>(RankMoments::kUnbiasedVariance);
  T* share = launch.out<T>(RankMoments::kShare);
  ForEach(launch, channels, [=] CAFFE_HOST_DEVICE(int64_t c) {
    const double all = sums[2 * channels] > 0 ? sums[2 * channels] : 1;
    const double mean = sums[c] / all, excess = sums[channels + c] / all - mean * mean;
    const double variance = excess < 0 ? 0 : excess;
    means[c] = static_cast<T>(mean);
    variances[c] = static_cast<T>(variance);
    unbiased[c] = static_cast<T>(all > 1 ? variance * all / (all - 1) : variance);
    if (c == 0) *share = static_cast<T>(members / all);
  });
}

template <typename T>
void RunRankMomentsGrad(const Grad<RankMoments>& op, const Signature& operands,
                        const Launch& launch) {
  const int64_t channels = operands.out[0].shape.count();
  auto* sums = static_cast<double*>(launch.workspace);
  const T* dmean = launch.in<T>(RankMoments::kDMean);
  const T* dvariance = launch.in<T>(RankMoments::kDVariance);
  ForEach(launch, channels, [=] CAFFE_HOST_DEVICE(int64_t c) {
    sums[c] = dmean != nullptr ? dmean[c] : 0;
    sums[channels + c] = dvariance != nullptr ? dvariance[c] : 0;
  });
  op.forward.ranks->Sum(sums, 2 * channels, DType::kF64, launch.stream);
  const T* own_mean = launch.in<T>(RankMoments::kGradOwnMean);
  const T* mean = launch.in<T>(RankMoments::kGradMean);
  const T* share = launch.in<T>(RankMoments::kGradShare);
  T* to_mean = launch.out<T>(RankMoments::kOwnMean);
  T* to_variance = launch.out<T>(RankMoments::kOwnVariance);
  ForEach(launch, channels, [=] CAFFE_HOST_DEVICE(int64_t c) {
    const double spread = 2 * (own_mean[c] - mean[c]) * sums[channels + c];
    to_mean[c] = static_cast<T>(*share * (sums[c] + spread));
    to_variance[c] = static_cast<T>(*share * sums[channels + c]);
  });
}

const bool kRankMomentKernels[] = {
    Register<RankMoments>(RunRankMoments<float>, RunRankMoments<double>,
                          RoomForRankSums<RankMoments>),
    Register<Grad<RankMoments>>(RunRankMomentsGrad<float>, RunRankMomentsGrad<double>,
                                RoomForRankSums<Grad<RankMoments>>),
};

}  // namespace
}  // namespace caffe::core::reference
