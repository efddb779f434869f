// Softmax and its loss. A few lanes of a warp share one sample, or for many classes a whole block.
#include <bit>
#include <cfloat>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kWarp = 32;

/// The scores as they lie in memory, and how the threads share them out.
struct ScoreLayout {
  ScoreLayout(const ClassAxes& axes, const TensorDesc& scores)
      : samples(static_cast<int>(axes.samples())),
        classes(static_cast<int>(axes.classes)),
        inner(scores.plain() ? axes.inner : 1),
        // Threads of neighbouring samples already read neighbours, unless the classes are
        // innermost.
        lanes(inner.value() > 1 ? 1
                                : std::min<int>(std::bit_ceil<unsigned>(CeilDiv(classes, 8)),
                                                classes > 2048 ? kThreads : kWarp)),
        lane_bits(std::countr_zero<unsigned>(lanes)) {}

  int64_t threads() const { return int64_t{samples} * lanes; }

  int samples, classes;
  Divisor inner;
  int lanes, lane_bits;
};

/// A thread's share of one sample's classes. Beyond the last sample it has none.
struct SampleSlice {
  __device__ explicit SampleSlice(const ScoreLayout& layout)
      : sample(
            static_cast<int>((int64_t{blockIdx.x} * kThreads + threadIdx.x) >> layout.lane_bits)),
        lane(threadIdx.x & (layout.lanes - 1)),
        lanes(layout.lanes),
        classes(sample < layout.samples ? layout.classes : 0),
        stride(layout.inner.value()) {
    int outer = sample;
    const int within = layout.inner.DivMod(outer);
    first = outer * layout.classes * stride + within;
  }

  /// Calls `visit(class, its element)`.
  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
#pragma unroll 8
    for (int c = lane; c < classes; c += lanes) visit(c, first + c * stride);
  }

  /// Combines `term(element)` over the sample's classes.
  template <typename Combine, typename Term>
  __device__ float Reduce(float value, Combine combine, Term term) const {
    ForEach([&](int, int at) { value = combine(value, term(at)); });
    for (int reach = min(lanes, kWarp) / 2; reach > 0; reach /= 2)
      value = combine(value, __shfl_xor_sync(~0U, value, reach));
    if (lanes <= kWarp) return value;
    __shared__ float of_warps[kThreads / kWarp];
    __syncthreads();
    of_warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < kThreads / kWarp; ++warp) value = combine(value, of_warps[warp]);
    return value;
  }
  template <typename Term>
  __device__ float Sum(Term term) const {
    return Reduce(
        0, [](float a, float b) { return a + b; }, term);
  }

  int sample, lane, lanes, classes, stride, first;
};

template <typename T>
struct SampleSoftmax {
  __device__ SampleSoftmax(const SampleSlice& slice, const T* scores)
      : slice(slice), scores(scores) {
    highest = slice.Reduce(
        -INFINITY, [](float a, float b) { return fmaxf(a, b); },
        [&](int at) { return static_cast<float>(scores[at]); });
    total = slice.Sum([&](int at) { return Weight(at); });
  }

  __device__ float Weight(int at) const { return expf(static_cast<float>(scores[at]) - highest); }
  __device__ void Store(float* probabilities) const {
    const float inverse = 1 / total;
    slice.ForEach([&](int, int at) { probabilities[at] = Weight(at) * inverse; });
  }

  const SampleSlice& slice;
  const T* scores;
  float highest, total;
};

template <typename T>
__global__ void SoftmaxKernel(DependentLaunch dependency, ScoreLayout layout, const T* x,
                              float* y) {
  dependency.Wait();
  const SampleSlice slice(layout);
  SampleSoftmax(slice, x).Store(y);
}

__global__ void SoftmaxGradKernel(DependentLaunch dependency, ScoreLayout layout, const float* dy,
                                  const float* y, float* dx) {
  dependency.Wait();
  const SampleSlice slice(layout);
  const float expected = slice.Sum([&](int at) { return dy[at] * y[at]; });
  slice.ForEach([&](int, int at) { dx[at] = y[at] * (dy[at] - expected); });
}

/// Thread 0 gets the sum over the block.
template <typename Real>
__device__ void SumAcrossBlock(Real (&sums)[2]) {
  __shared__ Real shared[2][kThreads / kWarp];
  for (int k = 0; k < 2; ++k) {
    for (int reach = kWarp / 2; reach > 0; reach /= 2)
      sums[k] += __shfl_xor_sync(~0U, sums[k], reach);
    shared[k][threadIdx.x / kWarp] = sums[k];
  }
  __syncthreads();
  for (int i = 2; threadIdx.x == 0 && i < 2 * kThreads / kWarp; ++i)
    sums[i % 2] += shared[i % 2][i / 2];
}

/// Leaves each block's loss, and how many of its samples count, in `partials`.
template <typename T>
__global__ void SampleLossKernel(DependentLaunch dependency, SoftmaxLoss op, ScoreLayout layout,
                                 const T* scores, const float* labels, float* probabilities,
                                 float2* partials, LabelFault* fault) {
  dependency.Wait();
  const SampleSlice slice(layout);
  const SampleSoftmax softmax(slice, scores);
  if (probabilities != nullptr) softmax.Store(probabilities);
  float spread = 0;  // The loss, if all classes were labels.
  if (op.smoothing != 0) {
    const float shift = softmax.highest + logf(softmax.total);
    spread = slice.Sum(
        [&](int at) { return fminf(shift - static_cast<float>(scores[at]), -logf(FLT_MIN)); });
  }
  const bool leads = slice.lane == 0 && slice.classes > 0;
  const int truth = leads ? op.labels.Class(labels[slice.sample], slice.classes, fault) : -1;
  float sums[2] = {};
  if (truth >= 0) {
    const float p = softmax.Weight(slice.first + truth * slice.stride) / softmax.total;
    sums[0] =
        (op.smoothing - 1) * logf(p < FLT_MIN ? FLT_MIN : p) + op.Target<float>(false) * spread;
    sums[1] = 1;
  }
  SumAcrossBlock(sums);
  if (threadIdx.x == 0) partials[blockIdx.x] = {sums[0], sums[1]};
}

__global__ void TotalLossKernel(DependentLaunch dependency, SoftmaxLoss op, const float2* partials,
                                int count, float* loss, float* divisor) {
  dependency.Wait();
  double sums[2] = {};
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += kThreads) {
    sums[0] += partials[i].x;
    sums[1] += partials[i].y;
  }
  SumAcrossBlock(sums);
  if (threadIdx.x != 0) return;
  *loss = static_cast<float>(sums[0] / op.divisor(sums[1]));
  if (divisor != nullptr) *divisor = static_cast<float>(op.divisor(sums[1]));
}

/// A thread takes V neighbouring elements of one sample, or one element.
template <typename T, int V>
__global__ void ScoreGradientKernel(DependentLaunch dependency, SoftmaxLoss op, Divisor classes,
                                    Divisor inner, const float* dloss, const float* probabilities,
                                    const float* labels, const float* divisor, T* dscores,
                                    LabelFault* fault) {
  dependency.Wait();
  const unsigned at = ThreadIndex() * V;
  if (at >= op.axes.samples() * op.axes.classes) return;
  int outer = static_cast<int>(at);
  const int within = inner.DivMod(outer);
  const int c = classes.DivMod(outer);
  const int truth = op.labels.Class(labels[outer * inner.value() + within], classes.value(), fault);
  const float scale = *dloss / *divisor;
  const Pack<float, V> p = Load<V>(probabilities + at);
  float gradients[V];
#pragma unroll
  for (int i = 0; i < V; ++i)
    gradients[i] = truth < 0 ? 0.F : (p[i] - op.Target<float>(c + i == truth)) * scale;
  Store(dscores + at, gradients);
}

/// Everything is fp32 but `scores`, which keep their type. They also stay channels-last, if the
/// classes are their channels, and then so do the other operands of their shape.
bool ChooseScores(const ClassAxes& axes, Signature& signature, TensorDesc& scores,
                  std::initializer_list<TensorDesc*> alike) {
  const TensorDesc given = scores;
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.Plain(DType::kF32);
  }
  scores.dtype = given.dtype;
  if (given.channels_last() && axes.classes == given.shape.channels() &&
      axes.inner == given.shape.pixels()) {
    scores = given;
    MakeChannelsLast(DType::kF32, alike);
  }
  return !AnyEmpty(signature);
}

Kernel MakeSoftmax(const Softmax& op, const Target&, const Signature& signature) {
  const ScoreLayout layout(op.axes, signature.in[0]);
  return WithType(signature.in[0].dtype, [&]<typename T>(T) {
    return Kernel{[=](const Launch& launch) {
      LaunchEach(SoftmaxKernel<T>, layout.threads(), launch.stream, layout, launch.in<T>(0),
                 launch.out<float>());
    }};
  });
}

Kernel MakeSoftmaxGrad(const Grad<Softmax>& op, const Target&, const Signature& signature) {
  return {[layout = ScoreLayout(op.forward.axes, signature.in[1])](const Launch& launch) {
    LaunchEach(SoftmaxGradKernel, layout.threads(), launch.stream, layout, launch.in<float>(0),
               launch.in<float>(1), launch.out<float>());
  }};
}

Kernel MakeSoftmaxLoss(const SoftmaxLoss& op, const Target&, const Signature& signature) {
  const ScoreLayout layout(op.axes, signature.in[SoftmaxLoss::kScores]);
  const auto blocks = static_cast<int>(CeilDiv(layout.threads(), kThreads));
  return WithType(signature.in[SoftmaxLoss::kScores].dtype, [&]<typename T>(T) {
    const auto run = [=](const Launch& launch) {
      auto* partials = static_cast<float2*>(launch.workspace);
      LaunchEach(SampleLossKernel<T>, layout.threads(), launch.stream, op, layout,
                 launch.in<T>(SoftmaxLoss::kScores), launch.in<float>(SoftmaxLoss::kLabels),
                 launch.out<float>(SoftmaxLoss::kProbabilities), partials, launch.fault);
      LaunchEach(TotalLossKernel, kThreads, launch.stream, op, partials, blocks,
                 launch.out<float>(SoftmaxLoss::kLoss), launch.out<float>(SoftmaxLoss::kDivisor));
    };
    return Kernel{run, blocks * sizeof(float2)};
  });
}

template <typename T, int V>
void RunScoreGradient(const SoftmaxLoss& op, const ScoreLayout& layout, const Launch& launch) {
  LaunchEach(ScoreGradientKernel<T, V>, op.axes.samples() * op.axes.classes / V, launch.stream, op,
             Divisor(layout.classes), layout.inner, launch.in<float>(0), launch.in<float>(1),
             launch.in<float>(2), launch.in<float>(3), launch.out<T>(), launch.fault);
}

Kernel MakeSoftmaxLossGrad(const Grad<SoftmaxLoss>& op, const Target&, const Signature& signature) {
  const ScoreLayout layout(op.forward.axes, signature.out[0]);
  const auto run = WithPack(signature.out[0].dtype, layout.inner.value() > 1 ? 1 : layout.classes,
                            []<typename T>(T, auto width) { return &RunScoreGradient<T, width>; });
  return {[=](const Launch& launch) { run(op.forward, layout, launch); }};
}

const bool kSoftmaxProvided =
    Provide<Softmax>(
        Backend::kCuda,
        [](const Softmax& op, const Target&, Signature& s) {
          return ChooseScores(op.axes, s, s.in[0], {&s.out[0]});
        },
        MakeSoftmax) &&
    Provide<Grad<Softmax>>(
        Backend::kCuda,
        [](const Grad<Softmax>& op, const Target&, Signature& s) {
          s.in[1].dtype = DType::kF32;
          return ChooseScores(op.forward.axes, s, s.in[1], {&s.in[0], &s.out[0]});
        },
        MakeSoftmaxGrad) &&
    Provide<SoftmaxLoss>(
        Backend::kCuda,
        [](const SoftmaxLoss& op, const Target&, Signature& s) {
          return ChooseScores(op.axes, s, s.in[SoftmaxLoss::kScores],
                              {&s.out[SoftmaxLoss::kProbabilities]});
        },
        MakeSoftmaxLoss) &&
    Provide<Grad<SoftmaxLoss>>(
        Backend::kCuda,
        [](const Grad<SoftmaxLoss>& op, const Target&, Signature& s) {
          return ChooseScores(op.forward.axes, s, s.out[0], {&s.in[1]});
        },
        MakeSoftmaxLossGrad);

}  // namespace
}  // namespace caffe::core::cuda
