// A bias's gradient, and with it that of its ReLU.
#include "caffe/backend/cuda/columns.cuh"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core::cuda {
namespace {

template <typename T, int V>
struct BiasSums {
  static constexpr int kSums = 1, kUnroll = sizeof(T) * V > 16 ? 2 : 4;
  struct Row {
    Pack<T, V> dy, y;
  };
  const T *dy, *y;
  T* dz;

  __device__ int Begin(int) const { return 0; }
  __device__ Row Read(int offset) const {
    return {Load<V>(dy + offset), LoadIf<V>(y != nullptr, y + offset)};
  }
  __device__ void Use(int, const Row& row, int offset, Sums<1, V>& sums) const {
    float gradient[V];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      gradient[i] = y == nullptr || row.y[i] > 0 ? row.dy[i] : 0;
      sums.at[0][i] += gradient[i];
    }
    if (dz != nullptr) Store(dz + offset, gradient);
  }
};

template <typename T, int V>
void RunBiasGrad(const ColumnTiling& tiling, const Launch& launch) {
  const BiasSums<T, V> pass{launch.in<T>(BiasGrad::kDy), launch.in<T>(BiasGrad::kY),
                            launch.out<T>(BiasGrad::kDz)};
  auto* dbias = launch.out<float>(BiasGrad::kDBias);
  if (tiling.row_blocks == 1)
    return RunColumns<V, Sweep::kDown>(tiling, pass, dbias, launch.stream);
  auto* partials = static_cast<float*>(launch.workspace);
  RunColumns<V, Sweep::kDown>(tiling, pass, partials, launch.stream);
  SumPartials({partials, tiling.row_blocks, tiling.channels}, dbias, DType::kF32, launch.stream);
}

bool ChooseBiasGrad(const BiasGrad&, const Target&, Signature& signature) {
  MakeChannelsLast(
      CommonFormat(signature.in).dtype,
      {&signature.in[BiasGrad::kDy], &signature.in[BiasGrad::kY], &signature.out[BiasGrad::kDz]});
  MakePlain(DType::kF32, {&signature.out[BiasGrad::kDBias]});
  return !AnyEmpty(signature);
}

Kernel MakeBiasGrad(const BiasGrad&, const Target&, const Signature& signature) {
  const TensorDesc& dy = signature.in[BiasGrad::kDy];
  return WithPack(dy.dtype, dy.shape.channels(), [&](auto element, auto width) {
    const auto run = RunBiasGrad<decltype(element), width>;
    const ColumnTiling tiling(dy.shape, width);
    return Kernel{[=](const Launch& launch) { run(tiling, launch); },
                  tiling.partials(1) * sizeof(float)};
  });
}

const bool kBiasGradProvided = Provide<BiasGrad>(Backend::kCuda, ChooseBiasGrad, MakeBiasGrad);

}  // namespace

}  // namespace caffe::core::cuda
