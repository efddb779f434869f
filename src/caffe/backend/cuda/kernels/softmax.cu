// Softmax and its loss, where the scores are one row for each sample: a warp to a row.
#include <cfloat>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kWarp = 32;

__device__ int WarpsSample() { return blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp; }

/// The softmax of one row, which a whole warp makes together.
template <typename T>
struct RowSoftmax {
  __device__ RowSoftmax(const T* row, int classes) : row(row), classes(classes) {
#pragma unroll 8
    for (int c = lane; c < classes; c += kWarp)
      highest = fmaxf(highest, static_cast<float>(row[c]));
    highest = AcrossWarp(highest, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll 8
    for (int c = lane; c < classes; c += kWarp) total += Weight(c);
    total = SumAcrossWarp(total);
  }

  __device__ float Weight(int c) const { return expf(static_cast<float>(row[c]) - highest); }
  __device__ void Store(float* probabilities) const {
#pragma unroll 8
    for (int c = lane; c < classes; c += kWarp) probabilities[c] = Weight(c) / total;
  }

  const T* row;
  int classes, lane = threadIdx.x % kWarp;
  float highest = -INFINITY, total = 0;
};

template <typename T>
__global__ void SoftmaxKernel(Turn turn, ClassAxes axes, const T* x, float* y) {
  turn.Await();
  if (WarpsSample() >= axes.outer) return;
  const int64_t first = WarpsSample() * axes.classes;
  RowSoftmax(x + first, static_cast<int>(axes.classes)).Store(y + first);
}

__global__ void SoftmaxGradKernel(Turn turn, ClassAxes axes, const float* dy, const float* y,
                                  float* dx) {
  turn.Await();
  if (WarpsSample() >= axes.outer) return;
  const int64_t first = WarpsSample() * axes.classes + threadIdx.x % kWarp;
  const int64_t end = (WarpsSample() + 1) * axes.classes;
  float expected = 0;
  for (int64_t i = first; i < end; i += kWarp) expected += dy[i] * y[i];
  expected = SumAcrossWarp(expected);
  for (int64_t i = first; i < end; i += kWarp) dx[i] = y[i] * (dy[i] - expected);
}

/// Leaves each sample's loss, and whether it counts, in `terms`.
template <typename T>
__global__ void SampleLossKernel(Turn turn, SoftmaxLoss op, const T* scores, const float* labels,
                                 float* probabilities, float2* terms, LabelFault* fault) {
  turn.Await();
  const int sample = WarpsSample();
  if (sample >= op.axes.outer) return;
  const int lane = threadIdx.x % kWarp;
  const auto classes = static_cast<int>(op.axes.classes);
  const T* row = scores + sample * classes;
  const RowSoftmax softmax(row, classes);
  if (probabilities != nullptr) softmax.Store(probabilities + sample * classes);
  float spread = 0;  // The loss, if all classes were labels.
  if (op.smoothing != 0) {
    const float shift = softmax.highest + logf(softmax.total);
    for (int c = lane; c < classes; c += kWarp) {
      spread += fminf(shift - static_cast<float>(row[c]), -logf(FLT_MIN));
    }
    spread = SumAcrossWarp(spread);
  }
  if (lane != 0) return;
  const int truth = op.labels.Class(labels[sample], classes, fault);
  const float p = truth < 0 ? 1 : softmax.Weight(truth) / softmax.total;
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
void RunSoftmax(const Softmax& op, const Launch& launch) {
  LaunchEach(SoftmaxKernel<T>, op.axes.outer * kWarp, launch.stream, op.axes, launch.in<T>(0),
             launch.out<float>());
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
bool ChooseRows(const ClassAxes& axes, Signature& signature, TensorDesc& scores) {
  const DType dtype = scores.dtype;
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.Plain(DType::kF32);
  }
  scores.dtype = dtype;
  return axes.inner == 1 && !AnyEmpty(signature);
}

const bool kSoftmaxProvided =
    Provide<Softmax>(
        Backend::kCuda,
        [](const Softmax& op, const Target&, Signature& signature) {
          return ChooseRows(op.axes, signature, signature.in[0]);
        },
        [](const Softmax& op, const Target&, const Signature& signature) {
          const auto run = WithType(signature.in[0].dtype,
                                    [](auto element) { return &RunSoftmax<decltype(element)>; });
          return Kernel{[=](const Launch& launch) { run(op, launch); }};
        }) &&
    Provide<Grad<Softmax>>(
        Backend::kCuda,
        [](const Grad<Softmax>& op, const Target&, Signature& signature) {
          MakePlain(DType::kF32, {&signature.in[0], &signature.in[1], &signature.out[0]});
          return op.forward.axes.inner == 1 && !AnyEmpty(signature);
        },
        [](const Grad<Softmax>& op, const Target&, const Signature&) {
          return Kernel{[axes = op.forward.axes](const Launch& launch) {
            LaunchEach(SoftmaxGradKernel, axes.outer * kWarp, launch.stream, axes,
                       launch.in<float>(0), launch.in<float>(1), launch.out<float>());
          }};
        });

const bool kSoftmaxLossProvided =
    Provide<SoftmaxLoss>(
        Backend::kCuda,
        [](const SoftmaxLoss& op, const Target&, Signature& signature) {
          return ChooseRows(op.axes, signature, signature.in[SoftmaxLoss::kScores]);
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
          return ChooseRows(op.forward.axes, signature, signature.out[0]);
        },
        [](const Grad<SoftmaxLoss>& op, const Target&, const Signature& signature) {
          const auto run = WithType(signature.out[0].dtype, [](auto element) {
            return &RunSoftmaxLossGrad<decltype(element)>;
          });
          return Kernel{[=](const Launch& launch) { run(op.forward, launch); }};
        });

}  // namespace
}  // namespace caffe::core::cuda
