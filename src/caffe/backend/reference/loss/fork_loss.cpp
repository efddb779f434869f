#include "caffe/ops/loss/fork_loss.hpp"

#include <cfloat>

#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/backend/reference/warps.hpp"

namespace caffe::core::reference {

/// The inputs of a HuberCost, which are a launch's from `first` on.
template <typename T>
struct HuberInputs {
  HuberInputs(const Launch& launch, int first)
      : a(launch.in<T>(first + HuberCost::kA)),
        b(launch.in<T>(first + HuberCost::kB)),
        inner(launch.in<T>(first + HuberCost::kInner)),
        outer(launch.in<T>(first + HuberCost::kOuter)) {}

  CAFFE_HOST_DEVICE T Inner(int64_t i) const { return inner != nullptr ? inner[i] : T(1); }
  CAFFE_HOST_DEVICE T Outer(int64_t i) const { return outer != nullptr ? outer[i] : T(1); }
  CAFFE_HOST_DEVICE T Difference(int64_t i) const { return Inner(i) * (a[i] - b[i]); }

  const T *a, *b, *inner, *outer;
};

template <typename T>
void RunHuberCost(const HuberCost& op, const Signature& operands, const Launch& launch) {
  const HuberInputs<T> in(launch, 0);
  T* y = launch.out<T>();
  ForEach(launch, operands.out[0].shape.count(),
          [=] CAFFE_HOST_DEVICE(int64_t i) { y[i] = in.Outer(i) * op.Cost(in.Difference(i)); });
}

template <typename T>
void RunHuberCostGrad(const Grad<HuberCost>& grad, const Signature& operands,
                      const Launch& launch) {
  const HuberInputs<T> in(launch, 1);
  const T* dy = launch.in<T>(0);
  T* da = launch.out<T>(0);
  T* db = launch.out<T>(1);
  ForEach(launch, operands.in[0].shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const T slope = dy[i] * in.Outer(i) * in.Inner(i) * grad.forward.Slope(in.Difference(i));
    if (da != nullptr) da[i] = slope;
    if (db != nullptr) db[i] = -slope;
  });
}

template <typename T>
void RunLabelCost(const LabelCost& op, const Signature&, const Launch& launch) {
  const T* probabilities = launch.in<T>(0);
  const T* labels = launch.in<T>(1);
  T* y = launch.out<T>();
  LabelFault* fault = launch.fault;
  ForEach(launch, op.axes.samples(), [=] CAFFE_HOST_DEVICE(int64_t sample) {
    const int label = op.labels.Class(labels[sample], op.axes.classes, fault);
    const T p = label < 0 ? T(1) : probabilities[op.axes.First(sample) + label * op.axes.inner];
    y[sample] = T(0) - std::log(p < FLT_MIN ? T(FLT_MIN) : p);
  });
}

/// The inputs of a CenterLoss, which are a launch's from `first` on.
template <typename T>
struct CenterInputs {
  CenterInputs(const CenterLoss& op, const Launch& launch, int first)
      : op(op),
        x(launch.in<T>(first + CenterLoss::kX)),
        labels(launch.in<T>(first + CenterLoss::kLabels)),
        centres(launch.in<T>(first + CenterLoss::kCentres)),
        fault(launch.fault) {}

  CAFFE_HOST_DEVICE int Class(int64_t item) const {
    return LabelRule{}.Class(labels[item], op.classes, fault);
  }
  /// From the centre to element `i` of x.
  CAFFE_HOST_DEVICE T Offset(int64_t i) const {
    const int label = Class(i / op.width);
    return label < 0 ? T(0) : x[i] - centres[label * op.width + i % op.width];
  }

  CenterLoss op;
  const T *x, *labels, *centres;
  LabelFault* fault;
};

template <typename T>
void RunCenterLoss(const CenterLoss& op, const Signature&, const Launch& launch) {
  const CenterInputs<T> in(op, launch, 0);
  const double divisor = 2 * static_cast<double>(std::max<int64_t>(op.items, 1));
  T* loss = launch.out<T>();
  SumEachLong(
      launch, 1, op.items * op.width,
      [=] CAFFE_HOST_DEVICE(int64_t, int64_t i) {
        const double offset = in.Offset(i);
        return offset * offset;
      },
      [=] CAFFE_HOST_DEVICE(int64_t, double sum) { *loss = static_cast<T>(sum / divisor); });
}

template <typename T>
void RunCenterLossGrad(const Grad<CenterLoss>& grad, const Signature& operands,
                       const Launch& launch) {
  const CenterLoss op = grad.forward;
  const CenterInputs<T> in(op, launch, 1);
  const T* dloss = launch.in<T>(0);
  if (T* dx = launch.out<T>(0)) {
    ForEach(launch, op.items * op.width, [=] CAFFE_HOST_DEVICE(int64_t i) {
      dx[i] = in.Offset(i) * *dloss / static_cast<T>(op.items);
    });
  }
  T* dcentres = launch.out<T>(1);
  if (dcentres == nullptr) return;
  ForEachInWarps(launch, operands.out[1].shape.count() / std::max<int64_t>(op.width, 1), op.items,
                 [=] CAFFE_HOST_DEVICE(int64_t label, Warp warp) {
                   T* step = dcentres + label * op.width;
                   for (int64_t j = warp.member; j < op.width; j += warp.size) step[j] = 0;
                   int members = 0;
                   warp.Filter(
                       op.items, [&](int64_t item) { return in.Class(item) == label; },
                       [&](int64_t item) {
                         ++members;
                         for (int64_t j = warp.member; j < op.width; j += warp.size)
                           step[j] -= in.x[item * op.width + j] - in.centres[label * op.width + j];
                       });
                   const auto factor = static_cast<T>(*dloss / op.loss_weight / (members + 1));
                   for (int64_t j = warp.member; j < op.width && members > 0; j += warp.size)
                     step[j] *= factor;
                 });
}

[[maybe_unused]] static const bool kForkLossKernels[] = {
    Register<HuberCost>(RunHuberCost<float>, RunHuberCost<double>),
    Register<Grad<HuberCost>>(RunHuberCostGrad<float>, RunHuberCostGrad<double>),
    Register<LabelCost>(RunLabelCost<float>, RunLabelCost<double>),
    Register<CenterLoss>(RunCenterLoss<float>, RunCenterLoss<double>, PartialSums),
    Register<Grad<CenterLoss>>(RunCenterLossGrad<float>, RunCenterLossGrad<double>),
};

}  // namespace caffe::core::reference
