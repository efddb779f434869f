// SoftmaxLoss for a classifier, whose scores are one row for each sample: a warp to a row.
#include <cfloat>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/softmax.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kWarp = 32;

/// Leaves each sample's loss, and whether it counts, in `terms`.
template <typename T>
__global__ void SampleLossKernel(Turn turn, SoftmaxLoss op, const T* scores, const float* labels,
                                 float* probabilities, float2* terms, LabelFault* fault) {
  turn.Await();
  const int sample = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp;
  if (sample >= op.axes.outer) return;
  const int lane = threadIdx.x % kWarp;
  const auto classes = static_cast<int>(op.axes.classes);
  const T* row = scores + sample * classes;
  float highest = -INFINITY;
#pragma unroll 8
  for (int c = lane; c < classes; c += kWarp) highest = fmaxf(highest, static_cast<float>(row[c]));
  highest = AcrossWarp(highest, [](float a, float b) { return fmaxf(a, b); });
  const auto weight = [&](int c) { return expf(static_cast<float>(row[c]) - highest); };
  float total = 0;
#pragma unroll 8
  for (int c = lane; c < classes; c += kWarp) total += weight(c);
  total = SumAcrossWarp(total);
  if (probabilities != nullptr) {
#pragma unroll 8
    for (int c = lane; c < classes; c += kWarp)
      probabilities[sample * classes + c] = weight(c) / total;
  }
  float spread = 0;  // The loss, if all classes were labels.
  if (op.smoothing != 0) {
    const float shift = highest + logf(total);
    for (int c = lane; c < classes; c += kWarp) {
      spread += fminf(shift - static_cast<float>(row[c]), -logf(FLT_MIN));
    }
    spread = SumAcrossWarp(spread);
  }
  if (lane != 0) return;
  const int truth = op.labels.Class(labels[sample], classes, fault);
  const float p = truth < 0 ? 1 : weight(truth) / total;
  const float loss =
      (op.smoothing - 1) * logf(p < FLT_MIN ? FLT_MIN : p) + op.Target<float>(false) * spread;
  terms[sample] = truth < 0 ? float2{0, 0} : float2{loss, 1};
}

__global__ void TotalLossKernel(Turn turn, SoftmaxLoss op, const float2* terms, float* loss,
                                float* divisor) {
  turn.Await();
  __shared__ float2 shared[kThreads / kWarp];
  float2 sum{};
  for (int sample = threadIdx.x; sample < op.axes.outer; sample += kThreads) {
    sum = {sum.x + terms[sample].x, sum.y + terms[sample].y};
  }
  sum = {SumAcrossWarp(sum.x), SumAcrossWarp(sum.y)};
  if (threadIdx.x % kWarp == 0) shared[threadIdx.x / kWarp] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < kThreads / kWarp; ++warp)
    sum = {sum.x + shared[warp].x, sum.y + shared[warp].y};
  *loss = sum.x / op.divisor(sum.y);
  if (divisor != nullptr) *divisor = op.divisor(sum.y);
}

template <typename T>
__global__ void ScoreGradientKernel(Turn turn, SoftmaxLoss op, Divisor classes, const float* dloss,
                                    const float* probabilities, const float* labels,
                                    const float* divisor, T* dscores, LabelFault* fault) {
  turn.Await();
  if (ThreadIndex() >= op.axes.outer * op.axes.classes) return;
  int sample = ThreadIndex();
  const int c = classes.Peel(sample);
  const int truth = op.labels.Class(labels[sample], classes.value(), fault);
  const float slope = probabilities[ThreadIndex()] - op.Target<float>(c == truth);
  dscores[ThreadIndex()] = static_cast<T>(truth < 0 ? 0.F : slope * (*dloss / *divisor));
}

template <typename T>
void RunSoftmaxLoss(const SoftmaxLoss& op, const Launch& launch) {
  auto* terms = static_cast<float2*>(launch.workspace);
  LaunchEach(SampleLossKernel<T>, op.axes.outer * kWarp, launch.stream, op,
             launch.in<T>(SoftmaxLoss::kScores), launch.in<float>(SoftmaxLoss::kLabels),
             launch.out<float>(SoftmaxLoss::kProbabilities), terms, launch.fault);
  LaunchEach(TotalLossKernel, kThreads, launch.stream, op, terms,
             launch.out<float>(SoftmaxLoss::kLoss), launch.out<float>(SoftmaxLoss::kDivisor));
}

template <typename T>
void RunSoftmaxLossGrad(const SoftmaxLoss& op, const Launch& launch) {
  LaunchEach(ScoreGradientKernel<T>, op.axes.outer * op.axes.classes, launch.stream, op,
             Divisor(op.axes.classes), launch.in<float>(0), launch.in<float>(1),
             launch.in<float>(2), launch.in<float>(3), launch.out<T>(), launch.fault);
}

/// Everything is plain fp32 but `scores`, which keep their type.
bool ChooseRows(const SoftmaxLoss& op, Signature& signature, TensorDesc& scores) {
  const DType dtype = scores.dtype;
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.Plain(DType::kF32);
  }
  scores.dtype = dtype;
  return op.axes.inner == 1 && !AnyEmpty(signature);
}

const bool kSoftmaxLossProvided =
    Provide<SoftmaxLoss>(
        Backend::kCuda,
        [](const SoftmaxLoss& op, const Target&, Signature& signature) {
          return ChooseRows(op, signature, signature.in[SoftmaxLoss::kScores]);
        },
        [](const SoftmaxLoss& op, const Target&, const Signature& signature) {
          const auto run = WithType(signature.in[SoftmaxLoss::kScores].dtype, [](auto element) {
            return &RunSoftmaxLoss<decltype(element)>;
          });
          return Kernel{[=](const Launch& launch) { run(op, launch); },
                        op.axes.outer * sizeof(float2)};
        }) &&
    Provide<Grad<SoftmaxLoss>>(
        Backend::kCuda,
        [](const Grad<SoftmaxLoss>& op, const Target&, Signature& signature) {
          return ChooseRows(op.forward, signature, signature.out[0]);
        },
        [](const Grad<SoftmaxLoss>& op, const Target&, const Signature& signature) {
          const auto run = WithType(signature.out[0].dtype, [](auto element) {
            return &RunSoftmaxLossGrad<decltype(element)>;
          });
          return Kernel{[=](const Launch& launch) { run(op.forward, launch); }};
        });

}  // namespace
}  // namespace caffe::core::cuda
