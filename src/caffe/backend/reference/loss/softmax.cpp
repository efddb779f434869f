#include "caffe/ops/loss/softmax.hpp"

#include <cfloat>
#include <cmath>

#include "caffe/backend/reference/loops.hpp"
#include "caffe/backend/reference/warps.hpp"
#include "caffe/ops/loss/recomputed_softmax.hpp"

namespace caffe::core::reference {
namespace {

template <typename T>
void ComputeSoftmax(const Launch& launch, ClassAxes axes, const T* x, T* y) {
  if (axes.classes == 0) return;
  ForEach(launch, axes.samples(), [=] CAFFE_HOST_DEVICE(int64_t sample) {
    const int64_t first = axes.First(sample);
    const int64_t end = first + axes.classes * axes.inner;
    T largest = x[first];
    for (int64_t i = first; i < end; i += axes.inner) largest = x[i] > largest ? x[i] : largest;
    double sum = 0;
    for (int64_t i = first; i < end; i += axes.inner) {
      y[i] = std::exp(x[i] - largest);
      sum += y[i];
    }
    for (int64_t i = first; i < end; i += axes.inner) y[i] = static_cast<T>(y[i] / sum);
  });
}

template <typename T>
void RunSoftmax(const Softmax& op, const Signature& /*operands*/, const Launch& launch) {
  ComputeSoftmax(launch, op.axes, launch.in<T>(0), launch.out<T>());
}

template <typename T>
void RunSoftmaxGrad(const Grad<Softmax>& op, const Signature& /*operands*/, const Launch& launch) {
  const ClassAxes axes = op.forward.axes;
  const T* dy = launch.in<T>(0);
  const T* y = launch.in<T>(1);
  T* dx = launch.out<T>();
  ForEach(launch, axes.samples(), [=] CAFFE_HOST_DEVICE(int64_t sample) {
    const int64_t first = axes.First(sample);
    const int64_t end = first + axes.classes * axes.inner;
    double expected = 0;
    for (int64_t i = first; i < end; i += axes.inner) expected += static_cast<double>(dy[i]) * y[i];
    for (int64_t i = first; i < end; i += axes.inner) {
      dx[i] = static_cast<T>(y[i] * (dy[i] - expected));
    }
  });
}

int64_t ProbabilityScratch(const SoftmaxLoss& /*op*/, const Signature& operands) {
  if (operands.has_out(SoftmaxLoss::kProbabilities)) return 0;
  return CeilDiv(operands.in[SoftmaxLoss::kScores].bytes(), sizeof(double));
}

template <typename T>
void RunSoftmaxLoss(const SoftmaxLoss& op, const Signature& /*operands*/, const Launch& launch) {
  const T* labels = launch.in<T>(SoftmaxLoss::kLabels);
  T* loss = launch.out<T>(SoftmaxLoss::kLoss);
  T* probabilities = launch.out<T>(SoftmaxLoss::kProbabilities);
  if (probabilities == nullptr) probabilities = static_cast<T*>(launch.workspace);
  T* divisor = launch.out<T>(SoftmaxLoss::kDivisor);
  LabelFault* fault = launch.fault;
  ComputeSoftmax(launch, op.axes, launch.in<T>(SoftmaxLoss::kScores), probabilities);
  SumEach(
      launch, 1, op.axes.samples(),
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t sample) -> double {
        return op.labels.Class(labels[sample], op.axes.classes, fault) >= 0;
      },
      [=] CAFFE_HOST_DEVICE(int64_t, double counted) {
        *divisor = static_cast<T>(op.divisor(counted));
      });
  SumEach(
      launch, 1, op.axes.samples(),
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t sample) -> double {
        const int label = op.labels.Class(labels[sample], op.axes.classes, fault);
        if (label < 0) return 0;
        const bool smooth = op.smoothing != 0;
        double sum = 0;
        for (int64_t c = smooth ? 0 : label; c < (smooth ? op.axes.classes : label + 1); ++c) {
          const double p = probabilities[op.axes.First(sample) + c * op.axes.inner];
          sum -= op.Target<double>(c == label) * std::log(p < FLT_MIN ? FLT_MIN : p);
        }
        return sum;
      },
      [=] CAFFE_HOST_DEVICE(int64_t, double sum) { *loss = static_cast<T>(sum / *divisor); });
}

template <typename T>
void RunSoftmaxLossGrad(const Grad<SoftmaxLoss>& op, const Signature& operands,
                        const Launch& launch) {
  const ClassAxes axes = op.forward.axes;
  const LabelRule rule = op.forward.labels;
  const T* dloss = launch.in<T>(0);
  const T* probabilities = launch.in<T>(1);
  const T* labels = launch.in<T>(2);
  const T* divisor = launch.in<T>(3);
  T* dscores = launch.out<T>();
  LabelFault* fault = launch.fault;
  ForEach(launch, operands.out[0].shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t sample = i / axes.inner / axes.classes * axes.inner + i % axes.inner;
    const int label = rule.Class(labels[sample], axes.classes, fault);
    const T truth = op.forward.Target<T>(i / axes.inner % axes.classes == label);
    dscores[i] = label < 0 ? T(0) : (probabilities[i] - truth) * (*dloss / *divisor);
  });
}

template <typename T>
void RunRecomputedGrad(const RecomputedSoftmaxLossGrad& op, const Signature& operands,
                       const Launch& launch) {
  constexpr int kScores = RecomputedSoftmaxLossGrad::kScores;
  ComputeSoftmax(launch, op.forward.axes, launch.in<T>(kScores), launch.out<T>());
  std::vector<void*> inputs(launch.inputs.begin(), launch.inputs.end());
  inputs[kScores] = launch.out();
  Launch in_place = launch;
  in_place.inputs = inputs;
  RunSoftmaxLossGrad<T>({op.forward}, operands, in_place);
}

/// What Accuracy found for one sample.
struct SampleResult {
  int label;  ///< -1 if the sample does not count.
  int correct;
};
static_assert(sizeof(SampleResult) == sizeof(double));

int64_t AccuracyScratch(const Accuracy& op, const Signature& /*operands*/) {
  return op.axes.samples() + std::max<int64_t>(op.axes.classes, 1);
}

/// The share of right samples in each class, or in all classes together.
template <typename T>
void FractionCorrect(const Launch& launch, ClassAxes axes, bool by_class, T* shares) {
  const auto* results = static_cast<const SampleResult*>(launch.workspace);
  double* counted = static_cast<double*>(launch.workspace) + axes.samples();
  for (const bool only_correct : {false, true}) {
    SumEach(
        launch, by_class ? axes.classes : 1, axes.samples(),
        [=] CAFFE_HOST_DEVICE(int64_t c, int64_t sample) -> double {
          const SampleResult result = results[sample];
          const bool counts = by_class ? result.label == c : result.label >= 0;
          return counts && (!only_correct || result.correct != 0);
        },
        [=] CAFFE_HOST_DEVICE(int64_t c, double sum) {
          if (only_correct) {
            shares[c] = static_cast<T>(counted[c] > 0 ? sum / counted[c] : 0);
          } else {
            counted[c] = sum;
          }
        });
  }
}

template <typename T>
void RunAccuracy(const Accuracy& op, const Signature& /*operands*/, const Launch& launch) {
  const T* scores = launch.in<T>(Accuracy::kScores);
  const T* labels = launch.in<T>(Accuracy::kLabels);
  auto* results = static_cast<SampleResult*>(launch.workspace);
  LabelFault* fault = launch.fault;
  ForEachInWarps(launch, op.axes.samples(), op.axes.classes,
                 [=] CAFFE_HOST_DEVICE(int64_t sample, Warp warp) {
                   const int label = op.labels.Class(labels[sample], op.axes.classes, fault);
                   if (warp.member == 0) results[sample] = {label, 0};
                   if (label < 0) return;
                   const T* score = scores + op.axes.First(sample);
                   const T own = score[label * op.axes.inner];
                   int rivals = 0;
                   for (int64_t c = warp.member; c < op.axes.classes; c += warp.size) {
                     rivals += c != label && score[c * op.axes.inner] >= own;
                   }
                   rivals = warp.Sum(rivals);
                   if (warp.member == 0)
                     results[sample].correct = rivals < op.top_k && !std::isnan(own);
                 });
  FractionCorrect(launch, op.axes, false, launch.out<T>(Accuracy::kOverall));
  if (T* shares = launch.out<T>(Accuracy::kPerClass))
    FractionCorrect(launch, op.axes, true, shares);
}

const bool kClassScores[] = {
    Register<Softmax>(RunSoftmax<float>, RunSoftmax<double>),
    Register<Grad<Softmax>>(RunSoftmaxGrad<float>, RunSoftmaxGrad<double>),
    Register<SoftmaxLoss>(RunSoftmaxLoss<float>, RunSoftmaxLoss<double>, ProbabilityScratch),
    Register<Grad<SoftmaxLoss>>(RunSoftmaxLossGrad<float>, RunSoftmaxLossGrad<double>),
    Register<RecomputedSoftmaxLossGrad>(RunRecomputedGrad<float>, RunRecomputedGrad<double>),
    Register<Accuracy>(RunAccuracy<float>, RunAccuracy<double>, AccuracyScratch),
};

}  // namespace
}  // namespace caffe::core::reference
