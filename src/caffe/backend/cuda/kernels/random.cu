// Fill and Dropout. Both number elements channels-last, so in that layout one thread draws whole
// groups of numbers and stores them so.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/indexing.cuh"
#include "caffe/ops/random.hpp"

namespace caffe::core::cuda {
namespace {

template <typename T, unsigned kGroupsOfThread>
__global__ void FillDenseKernel(DependentLaunch dependency, Fill fill, const uint64_t* key, T* y,
                                unsigned count) {
  dependency.Wait();
  const uint64_t seed = key != nullptr ? *key : 0;
#pragma unroll
  for (unsigned turn = 0; turn < kGroupsOfThread; ++turn) {
    const unsigned group = (blockIdx.x * kGroupsOfThread + turn) * kThreads + threadIdx.x;
    const unsigned first = group * Fill::kGroup;
    float values[Fill::kGroup];
    fill.Draw(seed, group, values);
    if (first + Fill::kGroup <= count) {
      Store(y + first, values);
      continue;
    }
#pragma unroll
    for (int i = 0; i < Fill::kGroup; ++i) {
      if (first + i < count) y[first + i] = static_cast<T>(values[i]);
    }
  }
}

template <typename T>
__global__ void FillAnyKernel(DependentLaunch dependency, Fill fill, const uint64_t* key, T* y,
                              FastIndexer layout, unsigned stored) {
  dependency.Wait();
  if (ThreadIndex() >= stored) return;
  int n, c, pixel;
  float value = 0;
  if (layout.Locate(ThreadIndex(), n, c, pixel)) {
    const int number = (n * layout.pixels.value() + pixel) * layout.channels + c;
    float values[Fill::kGroup];
    fill.Draw(key != nullptr ? *key : 0, number / Fill::kGroup, values);
#pragma unroll
    for (int i = 0; i < Fill::kGroup; ++i) value = i == number % Fill::kGroup ? values[i] : value;
  }
  y[ThreadIndex()] = static_cast<T>(value);
}

template <typename T>
void RunFill(const Fill& fill, const TensorDesc& desc, const Launch& launch) {
  const auto* key = launch.inputs.empty() ? nullptr : launch.in<uint64_t>(0);
  const auto stored = static_cast<unsigned>(desc.stored_count());
  if (desc.channels_last() || (fill.kind == Fill::Kind::kConstant && !desc.padded())) {
    // Fewer and longer threads pay off only once they still fill the GPU.
    constexpr unsigned kManyGroups = 4, kLarge = 1 << 22;
    const bool large = stored >= kLarge;
    LaunchEach(large ? FillDenseKernel<T, kManyGroups> : FillDenseKernel<T, 1>,
               CeilDiv(stored, Fill::kGroup * (large ? kManyGroups : 1)), launch.stream, fill, key,
               launch.out<T>(), stored);
  } else {
    LaunchEach(FillAnyKernel<T>, stored, launch.stream, fill, key, launch.out<T>(),
               FastIndexer(desc), stored);
  }
}

template <typename T>
__global__ void DropoutKernel(DependentLaunch dependency, Dropout dropout, const uint64_t* key,
                              const T* x, T* y, unsigned count) {
  dependency.Wait();
  constexpr int V = Dropout::kGroup;
  const unsigned first = ThreadIndex() * V;
  if (first >= count) return;
  const unsigned kept = dropout.Kept(*key, ThreadIndex());
  const float gain = 1 / (1 - dropout.ratio);
  if (first + V > count) {
    for (unsigned i = 0; first + i < count; ++i) {
      y[first + i] = static_cast<T>(kept >> i & 1 ? gain * static_cast<float>(x[first + i]) : 0.F);
    }
    return;
  }
  const Pack<T, V> in = Load<V>(x + first);
  float out[V];
#pragma unroll
  for (int i = 0; i < V; ++i) out[i] = kept >> i & 1 ? gain * in[i] : 0;
  Store(y + first, out);
}

template <typename T>
void RunDropout(const Dropout& dropout, const TensorDesc& desc, const Launch& launch) {
  LaunchEach(DropoutKernel<T>, CeilDiv(desc.shape.count(), Dropout::kGroup), launch.stream, dropout,
             launch.in<uint64_t>(Dropout::kKey), launch.in<T>(Dropout::kX), launch.out<T>(),
             static_cast<unsigned>(desc.shape.count()));
}

const bool kFillProvided = Provide<Fill>(
    Backend::kCuda, [](const Fill&, const Target&, Signature&) { return true; },
    [](const Fill& op, const Target&, const Signature& signature) {
      const TensorDesc desc = signature.out[0];
      const auto run =
          WithType(desc.dtype, [](auto element) { return &RunFill<decltype(element)>; });
      return Kernel{[=](const Launch& launch) { run(op, desc, launch); }};
    });

const bool kDropoutProvided = Provide<Dropout>(
    Backend::kCuda,
    [](const Dropout&, const Target&, Signature& signature) {
      MakeChannelsLast(signature.in[0].dtype, {&signature.in[0], &signature.out[0]});
      return true;
    },
    [](const Dropout& op, const Target&, const Signature& signature) {
      const TensorDesc desc = signature.out[0];
      const auto run =
          WithType(desc.dtype, [](auto element) { return &RunDropout<decltype(element)>; });
      return Kernel{[=](const Launch& launch) { run(op, desc, launch); }};
    });

}  // namespace
}  // namespace caffe::core::cuda
