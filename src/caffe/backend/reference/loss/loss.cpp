#include "caffe/ops/loss/loss.hpp"

#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe::core::reference {

/// Stores a sum, divided by `divisor`, or by what `stored` points to if that is not null.
template <typename T>
struct StoreQuotient {
  T* result;
  double divisor;
  const T* stored = nullptr;
  CAFFE_HOST_DEVICE void operator()(int64_t, double sum) const {
    *result = static_cast<T>(sum / (stored != nullptr ? *stored : divisor));
  }
};

/// Stores the divisor that a count of labels leads to.
template <typename T>
struct StoreDivisor {
  T* result;
  LossDivisor divisor;
  CAFFE_HOST_DEVICE void operator()(int64_t, double counted) const {
    *result = static_cast<T>(divisor(counted));
  }
};

/// An empty batch has a loss of 0.
static double AtLeastOne(int64_t samples) {
  return static_cast<double>(std::max<int64_t>(samples, 1));
}

template <typename T>
CAFFE_HOST_DEVICE T FloorProbability(T probability) {
  return probability < kLeastProbability ? T(kLeastProbability) : probability;
}

/// Which way the loss wants score `i`: 1 for up, -1 for down, and 0 if its label is bad.
template <typename T>
CAFFE_HOST_DEVICE T HingeSide(const T* labels, int64_t i, int64_t classes, LabelFault* fault) {
  const int label = LabelRule{}.Class(labels[i / classes], classes, fault);
  return label < 0 ? 0 : label == i % classes ? 1 : -1;
}

template <typename T>
void RunHingeLoss(const HingeLoss& op, const Signature&, const Launch& launch) {
  const T* scores = launch.in<T>(0);
  const T* labels = launch.in<T>(1);
  LabelFault* fault = launch.fault;
  SumEachLong(
      launch, 1, op.samples * op.classes,
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t i) {
        const T side = HingeSide(labels, i, op.classes, fault);
        const T shortfall = side == 0 ? T(0) : Rectify(1 - side * scores[i]);
        return op.squared ? shortfall * shortfall : shortfall;
      },
      StoreQuotient<T>{launch.out<T>(), AtLeastOne(op.samples)});
}

template <typename T>
void RunHingeLossGrad(const Grad<HingeLoss>& grad, const Signature&, const Launch& launch) {
  const HingeLoss op = grad.forward;
  const T* dloss = launch.in<T>(0);
  const T* scores = launch.in<T>(1);
  const T* labels = launch.in<T>(2);
  T* dscores = launch.out<T>();
  LabelFault* fault = launch.fault;
  ForEach(launch, op.samples * op.classes, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const T side = HingeSide(labels, i, op.classes, fault);
    const T shortfall = Rectify(1 - side * scores[i]);
    const T slope = op.squared ? 2 * shortfall : T(shortfall > 0);
    dscores[i] = -side * slope * *dloss / static_cast<T>(op.samples);
  });
}

template <typename T>
void RunLogLoss(const LogLoss& op, const Signature&, const Launch& launch) {
  const T* probabilities = launch.in<T>(0);
  const T* labels = launch.in<T>(1);
  LabelFault* fault = launch.fault;
  SumEach(
      launch, 1, op.samples,
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t n) {
        const int label = LabelRule{}.Class(labels[n], op.classes, fault);
        if (label < 0) return T(0);
        return -std::log(FloorProbability(probabilities[n * op.classes + label]));
      },
      StoreQuotient<T>{launch.out<T>(), AtLeastOne(op.samples)});
}

template <typename T>
void RunLogLossGrad(const Grad<LogLoss>& grad, const Signature&, const Launch& launch) {
  const LogLoss op = grad.forward;
  const T* dloss = launch.in<T>(0);
  const T* probabilities = launch.in<T>(1);
  const T* labels = launch.in<T>(2);
  T* dprobabilities = launch.out<T>();
  LabelFault* fault = launch.fault;
  ForEach(launch, op.samples * op.classes, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const bool named =
        LabelRule{}.Class(labels[i / op.classes], op.classes, fault) == i % op.classes;
    const T factor = -*dloss / static_cast<T>(op.samples);
    dprobabilities[i] = named ? factor / FloorProbability(probabilities[i]) : T(0);
  });
}

template <typename T>
void RunSigmoidLoss(const SigmoidLoss& op, const Signature& operands, const Launch& launch) {
  const int64_t count = operands.in[0].shape.count();
  const T* logits = launch.in<T>(0);
  const T* targets = launch.in<T>(1);
  T* divisor = launch.out<T>(SigmoidLoss::kDivisor);
  SumEachLong(
      launch, 1, op.divisor.by_counted ? count : 0,
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t i) { return T(op.Counts(targets[i])); },
      StoreDivisor<T>{divisor, op.divisor});
  SumEachLong(
      launch, 1, count,
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t i) {
        if (!op.Counts(targets[i])) return T(0);
        const T x = logits[i];
        return x * (T(x > 0) - targets[i]) + std::log1p(std::exp(-std::abs(x)));
      },
      StoreQuotient<T>{launch.out<T>(SigmoidLoss::kLoss), 0, divisor});
}

template <typename T>
void RunSigmoidLossGrad(const Grad<SigmoidLoss>& grad, const Signature& operands,
                        const Launch& launch) {
  const SigmoidLoss op = grad.forward;
  const T* dloss = launch.in<T>(0);
  const T* logits = launch.in<T>(1);
  const T* targets = launch.in<T>(2);
  const T* divisor = launch.in<T>(3);
  T* dlogits = launch.out<T>();
  ForEach(launch, operands.in[1].shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const T error = Logistic(logits[i]) - targets[i];
    dlogits[i] = op.Counts(targets[i]) ? error * (*dloss / *divisor) : T(0);
  });
}

template <typename T>
void RunInfogainLoss(const InfogainLoss& op, const Signature&, const Launch& launch) {
  const ClassAxes axes = op.axes;
  const T* probabilities = launch.in<T>(InfogainLoss::kProbabilities);
  const T* labels = launch.in<T>(InfogainLoss::kLabels);
  const T* gains = launch.in<T>(InfogainLoss::kGains);
  T* divisor = launch.out<T>(InfogainLoss::kDivisor);
  LabelFault* fault = launch.fault;
  SumEachLong(
      launch, 1, axes.samples(),
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t sample) {
        return T(op.labels.Class(labels[sample], axes.classes, fault) >= 0);
      },
      StoreDivisor<T>{divisor, op.divisor});
  SumEachLong(
      launch, 1, axes.samples() * axes.classes,
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t i) {
        const int64_t sample = i / (axes.classes * axes.inner) * axes.inner + i % axes.inner;
        const int label = op.labels.Class(labels[sample], axes.classes, fault);
        if (label < 0) return T(0);
        const T gain = gains[label * axes.classes + i / axes.inner % axes.classes];
        return -gain * std::log(FloorProbability(probabilities[i]));
      },
      StoreQuotient<T>{launch.out<T>(InfogainLoss::kLoss), 0, divisor});
}

static int64_t GainTotals(const Grad<InfogainLoss>& op, const Signature&) {
  return op.forward.axes.classes;
}

template <typename T>
void RunInfogainLossGrad(const Grad<InfogainLoss>& grad, const Signature&, const Launch& launch) {
  const ClassAxes axes = grad.forward.axes;
  const LabelRule rule = grad.forward.labels;
  const T* dloss = launch.in<T>(0);
  const T* probabilities = launch.in<T>(1);
  const T* labels = launch.in<T>(2);
  const T* gains = launch.in<T>(3);
  const T* divisor = launch.in<T>(4);
  T* dscores = launch.out<T>();
  auto* totals = static_cast<double*>(launch.workspace);
  LabelFault* fault = launch.fault;
  SumEach(
      launch, axes.classes, axes.classes,
      [=] CAFFE_HOST_DEVICE(int64_t row, int64_t k) { return gains[row * axes.classes + k]; },
      PartialSum{totals, 1});
  ForEach(launch, axes.samples() * axes.classes, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t sample = i / (axes.classes * axes.inner) * axes.inner + i % axes.inner;
    const int label = rule.Class(labels[sample], axes.classes, fault);
    dscores[i] = 0;
    if (label < 0) return;
    const T gain = gains[label * axes.classes + i / axes.inner % axes.classes];
    dscores[i] = (probabilities[i] * static_cast<T>(totals[label]) - gain) * (*dloss / *divisor);
  });
}

template <typename T>
void RunContrastiveLoss(const ContrastiveLoss& op, const Signature&, const Launch& launch) {
  const T* a = launch.in<T>(ContrastiveLoss::kA);
  const T* b = launch.in<T>(ContrastiveLoss::kB);
  const T* similar = launch.in<T>(ContrastiveLoss::kSimilar);
  T* squared = launch.out<T>(ContrastiveLoss::kSquaredDistances);
  SumEach(
      launch, op.pairs, op.width,
      [=] CAFFE_HOST_DEVICE(int64_t pair, int64_t j) {
        const T gap = a[pair * op.width + j] - b[pair * op.width + j];
        return gap * gap;
      },
      [=] CAFFE_HOST_DEVICE(int64_t pair, double sum) { squared[pair] = static_cast<T>(sum); });
  SumEach(
      launch, 1, op.pairs,
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t pair) {
        return op.Cost(squared[pair], similar[pair]);
      },
      StoreQuotient<T>{launch.out<T>(ContrastiveLoss::kLoss), 2 * AtLeastOne(op.pairs)});
}

template <typename T>
void RunContrastiveLossGrad(const Grad<ContrastiveLoss>& grad, const Signature&,
                            const Launch& launch) {
  const ContrastiveLoss op = grad.forward;
  const T* dloss = launch.in<T>(0);
  const T* a = launch.in<T>(1);
  const T* b = launch.in<T>(2);
  const T* similar = launch.in<T>(3);
  const T* squared = launch.in<T>(4);
  T* da = launch.out<T>(0);
  T* db = launch.out<T>(1);
  ForEachRun(
      launch, op.pairs, op.width, [=] CAFFE_HOST_DEVICE(int64_t pair, int64_t from, int64_t to) {
        const T factor = op.Slope(squared[pair], similar[pair]) * *dloss / static_cast<T>(op.pairs);
        for (int64_t i = pair * op.width + from; i < pair * op.width + to; ++i) {
          if (da != nullptr) da[i] = factor * (a[i] - b[i]);
          if (db != nullptr) db[i] = factor * (b[i] - a[i]);
        }
      });
}

[[maybe_unused]] static const bool kLossKernels[] = {
    Register<HingeLoss>(RunHingeLoss<float>, RunHingeLoss<double>, PartialSums),
    Register<Grad<HingeLoss>>(RunHingeLossGrad<float>, RunHingeLossGrad<double>),
    Register<LogLoss>(RunLogLoss<float>, RunLogLoss<double>),
    Register<Grad<LogLoss>>(RunLogLossGrad<float>, RunLogLossGrad<double>),
    Register<SigmoidLoss>(RunSigmoidLoss<float>, RunSigmoidLoss<double>, PartialSums),
    Register<Grad<SigmoidLoss>>(RunSigmoidLossGrad<float>, RunSigmoidLossGrad<double>),
    Register<InfogainLoss>(RunInfogainLoss<float>, RunInfogainLoss<double>, PartialSums),
    Register<Grad<InfogainLoss>>(RunInfogainLossGrad<float>, RunInfogainLossGrad<double>,
                                 GainTotals),
    Register<ContrastiveLoss>(RunContrastiveLoss<float>, RunContrastiveLoss<double>),
    Register<Grad<ContrastiveLoss>>(RunContrastiveLossGrad<float>, RunContrastiveLossGrad<double>),
};

}  // namespace caffe::core::reference
