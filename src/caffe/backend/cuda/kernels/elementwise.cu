// The one driver of all elementwise ops.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/elementwise.hpp"

namespace caffe::core::cuda {
namespace {

template <typename T, int N>
struct Inputs {
  const T* at[N];
};

template <int V, typename OpT, typename T>
__device__ void ApplyAt(const OpT& op, const Inputs<T, OpT::kArity>& in, T* out, unsigned at) {
  Pack<T, V> packs[OpT::kArity];
#pragma unroll
  for (int k = 0; k < OpT::kArity; ++k) packs[k] = Load<V>(in.at[k] + at);
  float results[V];
#pragma unroll
  for (int i = 0; i < V; ++i) {
    float operands[OpT::kArity];
#pragma unroll
    for (int k = 0; k < OpT::kArity; ++k) operands[k] = packs[k][i];
    results[i] = op.Apply(operands);
  }
  Store(out + at, results);
}

/// The first `packs` threads take a whole pack each, and the others one of the remaining elements.
template <typename OpT, typename T>
__global__ void ElementwiseKernel(DependentLaunch dependency, OpT op, Inputs<T, OpT::kArity> in,
                                  T* out, unsigned packs, unsigned count) {
  dependency.Wait();
  const unsigned thread = ThreadIndex();
  if (thread < packs) return ApplyAt<kWide>(op, in, out, thread * kWide);
  const unsigned at = thread + packs * (kWide - 1);
  if (at < count) ApplyAt<1>(op, in, out, at);
}

template <typename OpT>
bool ChooseElementwise(const OpT&, const Target&, Signature& signature) {
  const TensorDesc format = CommonFormat(signature.in);
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) {
      if (desc.shape != format.shape) return false;
      desc = format;
    }
  }
  return !format.padded();
}

template <typename OpT, typename T>
void RunElementwise(const OpT& op, int64_t count, const Launch& launch) {
  Inputs<T, OpT::kArity> in{};
  auto addresses = reinterpret_cast<uintptr_t>(launch.out());
  for (int k = 0; k < OpT::kArity; ++k) {
    in.at[k] = launch.in<T>(k);
    addresses |= reinterpret_cast<uintptr_t>(in.at[k]);
  }
  const int64_t packs = addresses % 16 == 0 ? count / kWide : 0;
  LaunchEach(ElementwiseKernel<OpT, T>, count - packs * (kWide - 1), launch.stream, op, in,
             launch.out<T>(), static_cast<unsigned>(packs), static_cast<unsigned>(count));
}

template <typename OpT>
Kernel MakeElementwise(const OpT& op, const Target&, const Signature& signature) {
  const auto run = WithType(signature.out[0].dtype,
                            [](auto element) { return &RunElementwise<OpT, decltype(element)>; });
  const int64_t count = signature.out[0].shape.count();
  return {[=](const Launch& launch) { run(op, count, launch); }};
}

template <typename... Ops>
bool ProvideAll(OpList<Ops...>) {
  return (Provide<Ops>(Backend::kCuda, ChooseElementwise<Ops>, MakeElementwise<Ops>) && ...);
}

const bool kElementwiseProvided = ProvideAll(ElementwiseOps{});

}  // namespace
}  // namespace caffe::core::cuda
