// How threads share the samples of a softmax: a few lanes of a warp take one, or for many classes a
// whole block.
#pragma once

#include <bit>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::cuda {

inline constexpr int kWarp = 32;

/// The scores as they lie in memory, and how the threads share them out.
struct ScoreLayout {
  ScoreLayout(const ClassAxes& axes, const TensorDesc& scores, int classes_per_lane = 8)
      : samples(static_cast<int>(axes.samples())),
        classes(static_cast<int>(axes.classes)),
        inner(scores.plain() ? axes.inner : 1),
        // Threads of neighbouring samples already read neighbours, unless the classes are
        // innermost.
        lanes(inner.value() > 1 ? 1
              : classes > 2048
                  ? kThreads
                  : std::min<int>(std::bit_ceil<unsigned>(CeilDiv(classes, classes_per_lane)),
                                  kWarp)),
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

  /// Calls `visit(class, its element)` for every V-th class. V is 1 unless the classes are
  /// innermost.
  template <int V = 1, typename Visit>
  __device__ void ForEach(Visit visit) const {
#pragma unroll(kWide / V)
    for (int c = lane * V; c < classes; c += lanes * V) visit(c, first + c * stride);
  }

  /// Combines `term(element)` over those classes.
  template <int V, typename Combine, typename Term>
  __device__ float Reduce(float value, Combine combine, Term term) const {
    ForEach<V>([&](int, int at) { value = combine(value, term(at)); });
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
    return Reduce<1>(
        0, [](float a, float b) { return a + b; }, term);
  }

  int sample, lane, lanes, classes, stride, first;
};

/// Reads the scores in packs of V.
template <typename T, int V = 1>
struct SampleSoftmax {
  __device__ SampleSoftmax(const SampleSlice& slice, const T* scores)
      : slice(slice), scores(scores) {
    const auto larger = [](float a, float b) { return fmaxf(a, b); };
    highest = Reduce(-INFINITY, larger, [](float score) { return score; });
    total = Sum([&](float score) { return Weight(score); });
  }

  __device__ float Weight(float score) const {
    if constexpr (!kIsHalf<T>) return expf(score - highest);
    constexpr float kLog2OfE = 1.442695F;
    float weight;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(weight) : "f"((score - highest) * kLog2OfE));
    return weight;
  }

  /// Combines `term(score)` over the sample's classes.
  template <typename Combine, typename Term>
  __device__ float Reduce(float neutral, Combine combine, Term term) const {
    return slice.Reduce<V>(neutral, combine, [&](int at) {
      const Pack<T, V> pack = Load<V>(scores + at);
      float value = term(pack[0]);
#pragma unroll
      for (int i = 1; i < V; ++i) value = combine(value, term(pack[i]));
      return value;
    });
  }
  template <typename Term>
  __device__ float Sum(Term term) const {
    return Reduce(
        0, [](float a, float b) { return a + b; }, term);
  }

  /// Sets each element of `results` to `result(class, probability)`.
  template <typename To, typename Result>
  __device__ void Map(To* results, Result result) const {
    const float inverse = 1 / total;
    slice.ForEach<V>([&](int c, int at) {
      const Pack<T, V> pack = Load<V>(scores + at);
      float values[V];
#pragma unroll
      for (int i = 0; i < V; ++i) values[i] = result(c + i, Weight(pack[i]) * inverse);
      cuda::Store(results + at, values);
    });
  }
  __device__ void Store(float* probabilities) const {
    Map(probabilities, [](int, float probability) { return probability; });
  }

  const SampleSlice& slice;
  const T* scores;
  float highest, total;
};

/// Everything is fp32 but `scores`, which keep their type. They also stay channels-last, if the
/// classes are their channels, and then so do the other operands of their shape.
inline bool ChooseScores(const ClassAxes& axes, Signature& signature, TensorDesc& scores,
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

}  // namespace caffe::core::cuda
