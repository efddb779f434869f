#include "caffe/ops/normalization/rank_normalize.hpp"

#include "caffe/backend/reference/channels.hpp"
#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/comm/communicator.hpp"

namespace caffe::core::reference {
namespace {

template <typename OpT>
int64_t RoomForRankSums(const OpT& /*op*/, const Signature& operands) {
  return RankSums::CountFor(operands.in[0].shape.channels());
}

/// Over all ranks, the sums of `values`, and of their products with x, which `moments` normalise.
template <typename T>
RankSums SumOverRanks(const RankNormalize& op, const Launch& launch, Channels s, const T* values,
                      const T* x, const T* moments) {
  const RankSums sums{static_cast<double*>(launch.workspace), s.channels};
  SumEach(
      launch, 2 * s.channels, s.members(),
      [=] CAFFE_HOST_DEVICE(int64_t k, int64_t member) -> double {
        const int64_t c = k / 2;
        const int64_t i = s.Member(c, member);
        if (k % 2 == 0) return values[i];
        const double wide = x[i];
        return values[i] *
               (moments != nullptr ? (wide - moments[c]) * moments[s.channels + c] : wide);
      },
      [=] CAFFE_HOST_DEVICE(int64_t k, double sum) {
        sums.sum(static_cast<int>(k % 2), k / 2) = sum;
        if (k == 0) sums.terms() = static_cast<double>(s.members());
      });
  op.ranks->Sum(sums.values, RankSums::CountFor(s.channels), DType::kF64, launch.stream);
  return sums;
}

template <typename T>
void RunRankNormalize(const RankNormalize& op, const Signature& operands, const Launch& launch) {
  const Channels s = Channels::Of(operands.in[RankNormalize::kX].shape);
  const T* x = launch.in<T>(RankNormalize::kX);
  const RankSums sums = SumOverRanks<T>(op, launch, s, x, x, nullptr);
  ForEach(launch, s.channels, RankMoments<T>::Of(op, sums, launch));
  const T* moments = launch.out<T>(RankNormalize::kMoments);
  T* y = launch.out<T>(RankNormalize::kY);
  ForEachRun(launch, s.batch * s.channels, s.pixels,
             [=] CAFFE_HOST_DEVICE(int64_t row, int64_t from, int64_t to) {
               const T mean = moments[row % s.channels];
               const T scale = moments[s.channels + row % s.channels];
               for (int64_t i = row * s.pixels + from; i < row * s.pixels + to; ++i) {
                 y[i] = (x[i] - mean) * scale;
               }
             });
}

template <typename T>
void RunRankNormalizeGrad(const Grad<RankNormalize>& op, const Signature& operands,
                          const Launch& launch) {
  const Channels s = Channels::Of(operands.in[RankNormalize::kDy].shape);
  const T* dy = launch.in<T>(RankNormalize::kDy);
  const T* x = launch.in<T>(RankNormalize::kGradX);
  const T* moments = launch.in<T>(RankNormalize::kGradMoments);
  const RankSums sums = SumOverRanks<T>(op.forward, launch, s, dy, x, moments);
  T* dx = launch.out<T>();
  ForEachRun(launch, s.batch * s.channels, s.pixels,
             [=] CAFFE_HOST_DEVICE(int64_t row, int64_t from, int64_t to) {
               const int64_t c = row % s.channels;
               const T mean = moments[c];
               const T scale = moments[s.channels + c];
               const auto offset = static_cast<T>(sums.Mean(0, c));
               const auto slope = static_cast<T>(sums.Mean(1, c) * scale);
               for (int64_t i = row * s.pixels + from; i < row * s.pixels + to; ++i) {
                 dx[i] = (dy[i] - offset - (x[i] - mean) * slope) * scale;
               }
             });
}

const bool kRankNormalizers[] = {
    Register<RankNormalize>(RunRankNormalize<float>, RunRankNormalize<double>,
                            RoomForRankSums<RankNormalize>),
    Register<Grad<RankNormalize>>(RunRankNormalizeGrad<float>, RunRankNormalizeGrad<double>,
                                  RoomForRankSums<Grad<RankNormalize>>),
};

}  // namespace
}  // namespace caffe::core::reference
