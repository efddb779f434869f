// Biases and their ReLUs, where no library fuses them.
#include "caffe/backend/cuda/bias.hpp"
#include "caffe/backend/cuda/columns.cuh"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/ops/convolution.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe::core::cuda {
namespace {

template <typename T, int V>
struct AddBias {
  static constexpr int kSums = 0, kUnroll = 4;
  const T* bias;
  bool relu;
  T* y;

  __device__ Pack<T, V> Begin(int column) const {
    return LoadIf<V>(bias != nullptr, bias + column);
  }
  __device__ Pack<T, V> Read(int offset) const { return Load<V>(y + offset); }
  __device__ void Use(const Pack<T, V>& shift, const Pack<T, V>& row, int offset,
                      Sums<0, V>&) const {
    float out[V];
#pragma unroll
    for (int i = 0; i < V; ++i) out[i] = relu ? Rectify(row[i] + shift[i]) : row[i] + shift[i];
    Store(y + offset, out);
  }
};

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

struct StoreSum {
  float* to;
  __device__ void operator()(int channel, const float* sums) const { to[channel] = sums[0]; }
};

template <typename T, int V>
void RunAddBias(const ColumnTiling& tiling, bool relu, const Launch& launch) {
  RunColumns<V, Sweep::kDown>(tiling, AddBias<T, V>{launch.in<T>(2), relu, launch.out<T>()},
                              nullptr, launch.stream);
}

template <typename T, int V>
void RunBiasGrad(const ColumnTiling& tiling, const Launch& launch) {
  const BiasSums<T, V> pass{launch.in<T>(BiasGrad::kDy), launch.in<T>(BiasGrad::kY),
                            launch.out<T>(BiasGrad::kDz)};
  auto* dbias = launch.out<float>(BiasGrad::kDBias);
  if (tiling.row_blocks == 1)
    return RunColumns<V, Sweep::kDown>(tiling, pass, dbias, launch.stream);
  auto* partials = static_cast<float*>(launch.workspace);
  RunColumns<V, Sweep::kDown>(tiling, pass, partials, launch.stream);
  FinishColumns<1>(partials, tiling.row_blocks, tiling.channels, StoreSum{dbias}, launch.stream);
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

Kernel WithBiasPass(const Kernel& product, const TensorDesc& y, bool relu) {
  return WithPack(y.dtype, y.shape.channels(), [&](auto element, auto width) {
    const auto run = RunAddBias<decltype(element), width>;
    const ColumnTiling tiling(y.shape, width);
    return Kernel{[=, multiply = product.run](const Launch& launch) {
                    multiply(launch);
                    run(tiling, relu, launch);
                  },
                  product.workspace_bytes, product.note};
  });
}

}  // namespace caffe::core::cuda
