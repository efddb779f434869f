// The driver of the elementwise ops: one flat loop, since all operands share a layout.
#include "caffe/ops/elementwise.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {
namespace {

template <typename OpT>
using ElementwiseInputs = std::array<const float*, OpT::kArity>;

template <typename OpT, size_t... kIndices>
float ApplyAt(const OpT& op, const ElementwiseInputs<OpT>& inputs, int64_t i,
              std::index_sequence<kIndices...>) {
  const std::array x = {inputs[kIndices][i]...};
  return op.Apply(x.data());
}

// It takes copies, which the compiler knows that no store can change.
template <typename OpT>
void ApplyRange(const OpT op, const ElementwiseInputs<OpT> inputs, int64_t begin, int64_t end,
                float* y) {
#pragma omp simd
  for (int64_t i = begin; i < end; ++i)
    y[i] = ApplyAt(op, inputs, i, std::make_index_sequence<OpT::kArity>());
}

template <typename OpT>
Kernel MakeElementwise(const OpT& op, const Target&, const Signature& signature) {
  const auto run = [op, desc = signature.out[0]](const Launch& launch) {
    constexpr int64_t kCacheLine = 16;
    ElementwiseInputs<OpT> inputs;
    for (int k = 0; k < OpT::kArity; ++k) inputs[k] = launch.in<float>(k);
    auto* y = launch.out<float>();
    const int64_t count = desc.stored_count();
    ParallelFor(CeilDiv(count, kCacheLine), count, [&](int64_t begin, int64_t end) {
      ApplyRange(op, inputs, begin * kCacheLine, std::min(end * kCacheLine, count), y);
    });
    ZeroPadding(desc, y);
  };
  return {run, 0, IsaName()};
}

template <typename... Ops>
bool ProvideElementwise(OpList<Ops...>) {
  const auto choose = [](const auto&, const Target&, Signature& signature) {
    SetBlock(signature, LeadingBlock(signature.in));
    return true;
  };
  return (Provide<Ops>(Backend::kCpu, choose, MakeElementwise<Ops>) && ...);
}

const bool kElementwiseProvided = ProvideElementwise(ElementwiseOps{});

}  // namespace
}  // namespace caffe::core::cpu
