// The losses that take each element by itself, on plain tensors.
#include <cmath>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/row_sums.hpp"
#include "caffe/backend/cpu/loops/vector_math.hpp"
#include "caffe/ops/loss/loss.hpp"

namespace caffe::core::cpu {
namespace {

// Gives SigmoidLoss::Counts without a branch. No target equals NaN.
auto CountingRule(const SigmoidLoss& op) {
  return [ignored = op.labels.has_ignored ? static_cast<double>(op.labels.ignored) : NAN](
             float target) { return std::trunc(target) != ignored; };
}

Kernel MakeSigmoidLoss(const SigmoidLoss& op, const Target&, const Signature& signature) {
  const RowSums sums(1, signature.in[0].shape.count());
  const auto run = [op, sums, counts = CountingRule(op)](const Launch& launch) {
    const auto *logits = launch.in<float>(0), *targets = launch.in<float>(1);
    float& divisor = *launch.out<float>(SigmoidLoss::kDivisor);
    sums.Run(
        launch.workspace, [=](int64_t i) { return counts(targets[i]) ? 1.0F : 0.0F; },
        [&](int64_t, double counted) { divisor = static_cast<float>(op.divisor(counted)); });
    const auto term = [=](int64_t i) {
      const float x = logits[i], target = targets[i];
      const float loss =
          x * ((x > 0 ? 1.0F : 0.0F) - target) + VectorMath::Log1p(VectorMath::Exp(-std::fabs(x)));
      return counts(target) ? loss : 0.0F;
    };
    sums.Run(launch.workspace, term, [&](int64_t, double sum) {
      *launch.out<float>(SigmoidLoss::kLoss) = static_cast<float>(sum / divisor);
    });
  };
  return {run, sums.workspace_bytes(), IsaName()};
}

Kernel MakeSigmoidLossGrad(const Grad<SigmoidLoss>& grad, const Target&,
                           const Signature& signature) {
  const auto run = [counts = CountingRule(grad.forward),
                    count = signature.out[0].shape.count()](const Launch& launch) {
    ParallelFor(count, count, [&launch, counts](int64_t begin, int64_t end) {
      const auto *logits = launch.in<float>(1), *targets = launch.in<float>(2);
      const float gain = *launch.in<float>(0) / *launch.in<float>(3);
      auto* gradients = launch.out<float>();
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) {
        const float gradient = (VectorMath::Sigmoid(logits[i]) - targets[i]) * gain;
        gradients[i] = counts(targets[i]) ? gradient : 0;
      }
    });
  };
  return {run, 0, IsaName()};
}

constexpr auto kChoosePlainLoss = [](const auto&, const Target&, Signature& signature) {
  SetBlock(signature, 1);
  return signature.in[1].shape.count() > 0;
};

const bool kLossesProvided =
    Provide<SigmoidLoss>(Backend::kCpu, kChoosePlainLoss, MakeSigmoidLoss) &&
    Provide<Grad<SigmoidLoss>>(Backend::kCpu, kChoosePlainLoss, MakeSigmoidLossGrad);

}  // namespace
}  // namespace caffe::core::cpu
