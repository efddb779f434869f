#include "caffe/ops/normalization/normalize.hpp"

#include "caffe/backend/reference/channels.hpp"
#include "caffe/backend/reference/loops.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe::core::reference {
namespace {

using Statistics = Normalize::Statistics;

template <typename OpT>
int64_t TwoPerChannel(const OpT& /*op*/, const Signature& operands) {
  return 2 * operands.in[0].shape.channels();
}

template <typename T>
void BatchMoments(const Launch& launch, Channels s, double* mean, double* variance) {
  const T* x = launch.in<T>(Normalize::kX);
  const auto members = static_cast<double>(std::max<int64_t>(s.members(), 1));
  if (const T* sums = launch.in<T>(Normalize::kSums)) {
    ForEach(launch, s.channels, [=] CAFFE_HOST_DEVICE(int64_t c) {
      mean[c] = sums[c] / members;
      variance[c] = Rectify(sums[s.channels + c] / members - mean[c] * mean[c]);
    });
    return;
  }
  SumEach(
      launch, s.channels, s.members(),
      [=] CAFFE_HOST_DEVICE(int64_t c, int64_t member) -> double { return x[s.Member(c, member)]; },
      [=] CAFFE_HOST_DEVICE(int64_t c, double sum) { mean[c] = sum / members; });
  SumEach(
      launch, s.channels, s.members(),
      [=] CAFFE_HOST_DEVICE(int64_t c, int64_t member) -> double {
        const double centred = x[s.Member(c, member)] - mean[c];
        return centred * centred;
      },
      [=] CAFFE_HOST_DEVICE(int64_t c, double sum) { variance[c] = sum / members; });
}

template <typename T>
void StoredMoments(const Launch& launch, Channels s, double* mean, double* variance) {
  const T* mean_sum = launch.in<T>(Normalize::kMeanSum);
  const T* variance_sum = launch.in<T>(Normalize::kVarianceSum);
  const T* weight_sum = launch.in<T>(Normalize::kWeightSum);
  ForEach(launch, s.channels, [=] CAFFE_HOST_DEVICE(int64_t c) {
    const double weight = weight_sum != nullptr ? *weight_sum : 1;
    mean[c] = weight == 0 ? 0 : mean_sum[c] / weight;
    variance[c] = weight == 0 ? 0 : variance_sum[c] / weight;
  });
}

template <typename T>
void UpdateStoredSums(const Launch& launch, Channels s, const Normalize& op, const double* mean,
                      const double* variance) {
  const T* mean_sum = launch.in<T>(Normalize::kMeanSum);
  const T* variance_sum = launch.in<T>(Normalize::kVarianceSum);
  const T* weight_sum = launch.in<T>(Normalize::kWeightSum);
  T* new_mean_sum = launch.out<T>(Normalize::kNewMeanSum);
  T* new_variance_sum = launch.out<T>(Normalize::kNewVarianceSum);
  T* new_weight_sum = launch.out<T>(Normalize::kNewWeightSum);
  const auto members = static_cast<double>(s.members());
  const double unbiased = members > 1 ? members / (members - 1) : 1;
  ForEach(launch, s.channels, [=] CAFFE_HOST_DEVICE(int64_t c) {
    new_mean_sum[c] = static_cast<T>(op.decay * mean_sum[c] + op.batch_weight * mean[c]);
    new_variance_sum[c] =
        static_cast<T>(op.decay * variance_sum[c] + op.batch_weight * unbiased * variance[c]);
    if (c == 0 && new_weight_sum != nullptr)
      *new_weight_sum = static_cast<T>(op.decay * *weight_sum + op.batch_weight);
  });
}

template <typename T>
void RunNormalize(const Normalize& op, const Signature& operands, const Launch& launch) {
  const Channels s = Channels::Of(operands.in[Normalize::kX].shape);
  auto* mean = static_cast<double*>(launch.workspace);
  double* spread = mean + s.channels;  // The variance at first, and then the inverse deviation.
  if (op.statistics == Statistics::kStored) StoredMoments<T>(launch, s, mean, spread);
  if (op.statistics == Statistics::kBatch) BatchMoments<T>(launch, s, mean, spread);
  if (launch.out(Normalize::kNewMeanSum) != nullptr) {
    UpdateStoredSums<T>(launch, s, op, mean, spread);
  }

  T* moments = launch.out<T>(Normalize::kMoments);
  ForEach(launch, s.channels, [=] CAFFE_HOST_DEVICE(int64_t c) {
    if (op.statistics == Statistics::kNone) mean[c] = 0;
    spread[c] = op.statistics == Statistics::kNone ? 1 : 1 / std::sqrt(spread[c] + op.epsilon);
    if (moments == nullptr) return;
    moments[c] = static_cast<T>(mean[c]);
    moments[s.channels + c] = static_cast<T>(spread[c]);
  });

  const T* x = launch.in<T>(Normalize::kX);
  const T* gamma = launch.in<T>(Normalize::kGamma);
  const T* beta = launch.in<T>(Normalize::kBeta);
  const T* shortcut = launch.in<T>(Normalize::kShortcut);
  T* y = launch.out<T>(Normalize::kY);
  auto* mask = launch.out<uint8_t>(Normalize::kMask);
  T* centre = launch.out<T>(Normalize::kCentre);
  ForEach(launch, centre != nullptr ? s.channels : 0, [=] CAFFE_HOST_DEVICE(int64_t c) {
    centre[c] = beta == nullptr ? T(0) : op.relu ? Rectify(beta[c]) : beta[c];
  });
  ForEach(launch, s.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t c = s.ChannelAt(i);
    // Each stage is rounded to T, as it is when the layers run apart.
    T value = static_cast<T>((x[i] - mean[c]) * spread[c]);
    if (gamma != nullptr) value *= gamma[c];
    if (beta != nullptr) value += beta[c];
    if (shortcut != nullptr) value += shortcut[i];
    y[i] = (op.relu ? Rectify(value) : value) - (centre != nullptr ? centre[c] : T(0));
    if (mask != nullptr) mask[i] = value > 0;
  });
}

/// What Grad<Normalize> knows about each element.
template <typename T>
struct NormalizeTerms {
  Channels s;
  const T *dy, *dy2, *x, *moments;
  const uint8_t* mask;

  /// The gradient before the ReLU.
  CAFFE_HOST_DEVICE double Dz(int64_t i) const {
    if (mask != nullptr && mask[i] == 0) return 0;
    return dy2 != nullptr ? dy[i] + dy2[i] : dy[i];
  }
  CAFFE_HOST_DEVICE double InverseDeviation(int64_t c) const {
    return moments != nullptr ? moments[s.channels + c] : 1;
  }
  CAFFE_HOST_DEVICE double Normalized(int64_t i, int64_t c) const {
    return (x[i] - (moments != nullptr ? static_cast<double>(moments[c]) : 0)) *
           InverseDeviation(c);
  }
};

template <typename T>
void RunNormalizeGrad(const Grad<Normalize>& op, const Signature& operands, const Launch& launch) {
  const Channels s = Channels::Of(operands.in[Normalize::kDy].shape);
  const NormalizeTerms<T> terms{s,
                                launch.in<T>(Normalize::kDy),
                                launch.in<T>(Normalize::kDy2),
                                launch.in<T>(Normalize::kGradX),
                                launch.in<T>(Normalize::kGradMoments),
                                launch.in<uint8_t>(Normalize::kGradMask)};
  const T* gamma = launch.in<T>(Normalize::kGradGamma);
  T* dx = launch.out<T>(Normalize::kDx);
  T* dgamma = launch.out<T>(Normalize::kDGamma);
  T* dbeta = launch.out<T>(Normalize::kDBeta);
  T* dshortcut = launch.out<T>(Normalize::kDShortcut);
  auto* total = static_cast<double*>(launch.workspace);
  double* projection = total + s.channels;
  const bool through_moments = dx != nullptr && op.forward.statistics == Statistics::kBatch;

  const T* sums = launch.in<T>(Normalize::kGradSums);
  if (sums != nullptr) {
    ForEach(launch, s.channels, [=] CAFFE_HOST_DEVICE(int64_t c) {
      total[c] = sums[c];
      projection[c] =
          (sums[s.channels + c] - terms.moments[c] * total[c]) * terms.InverseDeviation(c);
      if (dbeta != nullptr) dbeta[c] = static_cast<T>(total[c]);
      if (dgamma != nullptr) dgamma[c] = static_cast<T>(projection[c]);
    });
  }
  if (sums == nullptr && (through_moments || dbeta != nullptr)) {
    SumEach(
        launch, s.channels, s.members(),
        [=] CAFFE_HOST_DEVICE(int64_t c, int64_t member) -> double {
          return terms.Dz(s.Member(c, member));
        },
        [=] CAFFE_HOST_DEVICE(int64_t c, double sum) {
          total[c] = sum;
          if (dbeta != nullptr) dbeta[c] = static_cast<T>(sum);
        });
  }
  if (sums == nullptr && (through_moments || dgamma != nullptr)) {
    SumEach(
        launch, s.channels, s.members(),
        [=] CAFFE_HOST_DEVICE(int64_t c, int64_t member) -> double {
          const int64_t i = s.Member(c, member);
          return terms.Dz(i) * terms.Normalized(i, c);
        },
        [=] CAFFE_HOST_DEVICE(int64_t c, double sum) {
          projection[c] = sum;
          if (dgamma != nullptr) dgamma[c] = static_cast<T>(sum);
        });
  }
  if (dx == nullptr && dshortcut == nullptr) return;
  const T* addend = launch.in<T>(Normalize::kGradAddend);
  ForEach(launch, s.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t c = s.ChannelAt(i);
    double dz = terms.Dz(i);
    if (dshortcut != nullptr) dshortcut[i] = static_cast<T>(dz);
    if (dx == nullptr) return;
    if (through_moments) {
      dz -= (total[c] + terms.Normalized(i, c) * projection[c]) / static_cast<double>(s.members());
    }
    dz *= terms.InverseDeviation(c) * (gamma != nullptr ? gamma[c] : 1);
    dx[i] = static_cast<T>(addend != nullptr ? dz + addend[i] : dz);
  });
}

template <typename T>
struct LrnWindows {
  Lrn op;
  Channels s;
  const T* x;

  /// The window around element `i` is the elements from First(i) to Last(i), `s.pixels` apart.
  CAFFE_HOST_DEVICE int64_t First(int64_t i) const {
    return i - std::min<int64_t>(op.size / 2, s.ChannelAt(i)) * s.pixels;
  }
  CAFFE_HOST_DEVICE int64_t Last(int64_t i) const {
    return i + std::min<int64_t>(op.size / 2, s.channels - 1 - s.ChannelAt(i)) * s.pixels;
  }
  /// What is raised to the power -beta.
  CAFFE_HOST_DEVICE T Base(int64_t i) const {
    T squares = 0;
    for (int64_t j = First(i), last = Last(i); j <= last; j += s.pixels) squares += x[j] * x[j];
    return op.k + squares * op.alpha / op.size;
  }
};

template <typename T>
void RunLrn(const Lrn& op, const Signature& operands, const Launch& launch) {
  const LrnWindows<T> w{op, Channels::Of(operands.in[0].shape), launch.in<T>(0)};
  T* y = launch.out<T>();
  ForEach(launch, w.s.count(),
          [=] CAFFE_HOST_DEVICE(int64_t i) { y[i] = w.x[i] * std::pow(w.Base(i), T(-w.op.beta)); });
}

template <typename T>
void RunLrnGrad(const Grad<Lrn>& op, const Signature& operands, const Launch& launch) {
  const LrnWindows<T> w{op.forward, Channels::Of(operands.in[0].shape), launch.in<T>(1)};
  const T* dy = launch.in<T>(0);
  T* dx = launch.out<T>();
  ForEach(launch, w.s.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const T beta = w.op.beta;
    T through_bases = 0;
    for (int64_t j = w.First(i), last = w.Last(i); j <= last; j += w.s.pixels) {
      through_bases += dy[j] * w.x[j] * std::pow(w.Base(j), -beta - 1);
    }
    dx[i] = dy[i] * std::pow(w.Base(i), -beta) -
            2 * beta * w.op.alpha / w.op.size * w.x[i] * through_bases;
  });
}

const bool kNormalizers[] = {
    Register<Normalize>(RunNormalize<float>, RunNormalize<double>, TwoPerChannel<Normalize>),
    Register<Grad<Normalize>>(RunNormalizeGrad<float>, RunNormalizeGrad<double>,
                              TwoPerChannel<Grad<Normalize>>),
    Register<Lrn>(RunLrn<float>, RunLrn<double>),
    Register<Grad<Lrn>>(RunLrnGrad<float>, RunLrnGrad<double>),
};

}  // namespace
}  // namespace caffe::core::reference
