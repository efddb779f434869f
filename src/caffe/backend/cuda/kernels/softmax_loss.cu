#include <cfloat>

#include "caffe/backend/cuda/kernels/softmax_samples.cuh"
#include "caffe/ops/loss/recomputed_softmax.hpp"

namespace caffe::core::cuda {
namespace {

/// With the classes innermost, a block's samples are one run of memory. If that fits, the block
/// copies it into shared memory in whole packs, whatever the number of classes, and works there.
/// A lone block does not, as it is bound by latency and not by bandwidth.
struct StagedLayout : ScoreLayout {
  StagedLayout(const ClassAxes& axes, const TensorDesc& scores)
      : ScoreLayout(axes, scores, /*classes_per_lane=*/32) {
    const int most = AttributeOfGpu(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    const size_t bytes = axes.classes * (kThreads / lanes) * SizeOf(scores.dtype) + sizeof(uint4);
    if (inner.value() == 1 && threads() > kThreads && 2 * bytes <= most) shared_bytes = bytes;
  }

  Grid grid() const {
    return {static_cast<unsigned>(CeilDiv(threads(), kThreads)), kThreads, shared_bytes};
  }

  /// Calls `use(T{}, width, staged)` with constants.
  template <typename Use>
  auto WithKernel(DType dtype, Use use) const {
    return WithPack(dtype, inner.value() > 1 ? 1 : classes, [&](auto element, auto width) {
      return shared_bytes > 0 ? use(element, width, std::true_type())
                              : use(element, width, std::false_type());
    });
  }

  /// 0 if the block works in global memory.
  size_t shared_bytes = 0;
};

/// The elements of a block's samples, and their copy in shared memory, which is aligned as they
/// are.
template <typename T>
class StagedScores {
 public:
  __device__ explicit StagedScores(const ScoreLayout& layout) {
    const int samples = kThreads >> layout.lane_bits, first_sample = blockIdx.x * samples;
    const int first = first_sample * layout.classes;
    begin_ = first % kPack;
    origin_ = first - begin_;
    end_ = begin_ + min(samples, layout.samples - first_sample) * layout.classes;
  }

  /// The copy, to be indexed as the whole tensor is.
  __device__ T* data() const { return Shared() - origin_; }

  __device__ void Load(const T* tensor) const {
    Copy(tensor + origin_, Shared());
    __syncthreads();
  }
  __device__ void Store(T* tensor) const {
    __syncthreads();
    Copy(Shared(), tensor + origin_);
  }

 private:
  static constexpr int kPack = sizeof(uint4) / sizeof(T);

  __device__ static T* Shared() {
    extern __shared__ uint4 staged_scores[];
    return reinterpret_cast<T*>(staged_scores);
  }

  __device__ void Copy(const T* from, T* to) const {
    constexpr int kInFlight = 5;
    const int first_pack = (begin_ + kPack - 1) / kPack, end_pack = end_ / kPack;
    for (int pack = first_pack + threadIdx.x; pack < end_pack; pack += kInFlight * kThreads) {
      uint4 packs[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (pack + i * kThreads < end_pack)
          packs[i] = reinterpret_cast<const uint4*>(from)[pack + i * kThreads];
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (pack + i * kThreads < end_pack)
          reinterpret_cast<uint4*>(to)[pack + i * kThreads] = packs[i];
      }
    }
    // The last threads, which have the fewest packs, take the two ends.
    const int spare = kThreads - 1 - threadIdx.x;
    const int head = begin_ + spare, tail = max(end_pack, first_pack) * kPack + spare;
    if (head < min(first_pack * kPack, end_)) to[head] = from[head];
    if (tail < end_) to[tail] = from[tail];
  }

  int origin_, begin_, end_;
};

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

struct LossOutputs {
  __device__ void Set(const SoftmaxLoss& op, double sum, double counted) const {
    *loss = static_cast<float>(sum / op.divisor(counted));
    if (divisor != nullptr) *divisor = static_cast<float>(op.divisor(counted));
  }

  float *loss, *divisor;
};

/// Leaves each block's loss, and how many of its samples count, in `partials`. A lone block sets
/// the outputs instead.
template <typename T, int V, bool kStaged>
__global__ void SampleLossKernel(DependentLaunch dependency, SoftmaxLoss op, ScoreLayout layout,
                                 const T* scores, const float* labels, float* probabilities,
                                 float2* partials, LossOutputs outputs, LabelFault* fault) {
  dependency.Wait();
  const SampleSlice slice(layout);
  const bool leads = slice.lane == 0 && slice.classes > 0;
  const float label = leads ? labels[slice.sample] : 0;
  if constexpr (kStaged) {
    const StagedScores<T> staged(layout);
    staged.Load(scores);
    scores = staged.data();
  }
  const SampleSoftmax<T, V> softmax(slice, scores);
  if (probabilities != nullptr) softmax.Store(probabilities);
  float spread = 0;  // The loss, if all classes were labels.
  if (op.smoothing != 0) {
    const float shift = softmax.highest + logf(softmax.total);
    spread = softmax.Sum([&](float score) { return fminf(shift - score, -logf(FLT_MIN)); });
  }
  const int truth = leads ? op.labels.Class(label, slice.classes, fault) : -1;
  float sums[2] = {};
  if (truth >= 0) {
    const float p = softmax.Weight(scores[slice.first + truth * slice.stride]) / softmax.total;
    sums[0] =
        (op.smoothing - 1) * logf(p < FLT_MIN ? FLT_MIN : p) + op.Target<float>(false) * spread;
    sums[1] = 1;
  }
  SumAcrossBlock(sums);
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1) return outputs.Set(op, sums[0], sums[1]);
  partials[blockIdx.x] = {sums[0], sums[1]};
}

__global__ void TotalLossKernel(DependentLaunch dependency, SoftmaxLoss op, const float2* partials,
                                int count, LossOutputs outputs) {
  dependency.Wait();
  double sums[2] = {};
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += kThreads) {
    sums[0] += partials[i].x;
    sums[1] += partials[i].y;
  }
  SumAcrossBlock(sums);
  if (threadIdx.x == 0) outputs.Set(op, sums[0], sums[1]);
}

template <typename T, int V, bool kStaged>
__global__ void RecomputedGradientKernel(DependentLaunch dependency, SoftmaxLoss op,
                                         ScoreLayout layout, const float* dloss, const T* scores,
                                         const float* labels, const float* divisor, T* dscores,
                                         LabelFault* fault) {
  dependency.Wait();
  const SampleSlice slice(layout);
  const float label = slice.classes > 0 ? labels[slice.sample] : 0;
  const float loss_gradient = *dloss, by = *divisor;
  const StagedScores<T> staged(layout);
  if constexpr (kStaged) staged.Load(scores);
  T* const gradients = kStaged ? staged.data() : dscores;
  const SampleSoftmax<T, V> softmax(slice, kStaged ? gradients : scores);
  const int truth = slice.classes > 0 ? op.labels.Class(label, slice.classes, fault) : -1;
  const float scale = loss_gradient / by;
  const float of_label = op.Target<float>(true), of_others = op.Target<float>(false);
  softmax.Map(gradients, [&](int c, float probability) {
    return truth < 0 ? 0.F : (probability - (c == truth ? of_label : of_others)) * scale;
  });
  if constexpr (kStaged) staged.Store(dscores);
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

Kernel MakeSoftmaxLoss(const SoftmaxLoss& op, const Target&, const Signature& signature) {
  const StagedLayout layout(op.axes, signature.in[SoftmaxLoss::kScores]);
  const auto blocks = static_cast<int>(layout.grid().blocks.x);
  const DType dtype = signature.in[SoftmaxLoss::kScores].dtype;
  return layout.WithKernel(dtype, [&]<typename T>(T, auto width, auto staged) {
    const auto kernel = SampleLossKernel<T, width, staged>;
    const auto run = [=](const Launch& launch) {
      auto* partials = static_cast<float2*>(launch.workspace);
      const LossOutputs outputs{launch.out<float>(SoftmaxLoss::kLoss),
                                launch.out<float>(SoftmaxLoss::kDivisor)};
      LaunchGrid(kernel, layout.grid(), launch.stream, op, layout,
                 launch.in<T>(SoftmaxLoss::kScores), launch.in<float>(SoftmaxLoss::kLabels),
                 launch.out<float>(SoftmaxLoss::kProbabilities), partials, outputs, launch.fault);
      if (blocks > 1)
        LaunchEach(TotalLossKernel, kThreads, launch.stream, op, partials, blocks, outputs);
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

Kernel MakeRecomputedGrad(const RecomputedSoftmaxLossGrad& op, const Target&,
                          const Signature& signature) {
  using Op = RecomputedSoftmaxLossGrad;
  const StagedLayout layout(op.forward.axes, signature.out[0]);
  return layout.WithKernel(signature.out[0].dtype, [&]<typename T>(T, auto width, auto staged) {
    const auto kernel = RecomputedGradientKernel<T, width, staged>;
    return Kernel{[=](const Launch& launch) {
      LaunchGrid(kernel, layout.grid(), launch.stream, op.forward, layout,
                 launch.in<float>(Op::kDLoss), launch.in<T>(Op::kScores),
                 launch.in<float>(Op::kLabels), launch.in<float>(Op::kDivisor), launch.out<T>(),
                 launch.fault);
    }};
  });
}

const bool kSoftmaxLossProvided =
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
        MakeSoftmaxLossGrad) &&
    Provide<RecomputedSoftmaxLossGrad>(
        Backend::kCuda,
        [](const RecomputedSoftmaxLossGrad& op, const Target&, Signature& s) {
          TensorDesc& scores = s.in[RecomputedSoftmaxLossGrad::kScores];
          const bool accepted = ChooseScores(op.forward.axes, s, scores, {});
          s.out[0] = scores;
          return accepted;
        },
        MakeRecomputedGrad);

}  // namespace
}  // namespace caffe::core::cuda
