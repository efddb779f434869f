// The forward pass of a Normalize over the pixels, for ColumnKernel and for kernels that do more.
#pragma once

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/normalization/statistics.cuh"

namespace caffe::core::cuda {

template <typename T, int V, bool kShortcut>
struct Affine {
  static constexpr int kSums = 0, kUnroll = Unroll<T, V>(kShortcut ? 2 : 4);
  struct State : ChannelMap<V> {
    /// What the ReLU makes of a negative value, once the centre is subtracted.
    float least[V];
  };
  struct Row {
    Pack<T, V> x, shortcut;
  };
  Statistics<T> statistics;
  ColumnTiling tiling;
  Pitched<const T> x;
  const T* shortcut;
  bool relu;
  Pitched<T> y;
  uint8_t* mask;
  float* centre;

  __device__ State Begin(int column) const {
    Pack<float, V> beta = LoadOr<V>(centre != nullptr ? statistics.beta : nullptr, column, 0);
    State state{statistics.template Map<V>(column, tiling.Leads())};
#pragma unroll
    for (int i = 0; i < V; ++i) {
      beta.at[i] = static_cast<float>(static_cast<T>(relu ? Rectify(beta[i]) : beta[i]));
      state.shift[i] -= beta[i];
      state.least[i] = relu ? 0 - beta[i] : -INFINITY;
    }
    if (centre != nullptr && tiling.Leads()) Store(centre + column, beta.at);
    return state;
  }
  __device__ Row Read(int offset) const {
    return {Load<V>(x + offset), LoadIf<V>(kShortcut, shortcut + offset)};
  }
  __device__ void Use(const State& state, const Row& row, int offset, Sums<0, V>&) const {
    Map(state, row, offset);
  }
  /// Also returns what it has stored.
  __device__ Pack<T, V> Map(const State& state, const Row& row, int offset) const {
    float out[V];
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      out[i] = row.x[i] * state.scale[i] + state.shift[i];
      if constexpr (kShortcut) out[i] += row.shortcut[i];
      bits |= static_cast<unsigned>(out[i] > state.least[i]) << i;
      out[i] = AtLeast(out[i], state.least[i]);
    }
    const Pack<T, V> rounded = Narrow<T>(out);
    *reinterpret_cast<Pack<T, V>*>(y + offset) = rounded;
    if (mask != nullptr) mask[static_cast<unsigned>(offset) / V] = bits;
    return rounded;
  }
};

/// Enqueues the sums for the statistics first, if those are missing.
template <typename T, int V, bool kShortcut>
Affine<T, V, kShortcut> BindAffine(const Normalize& op, const ColumnTiling& tiling,
                                   const PitchedOperands& operands) {
  const Launch& launch = operands.launch;
  return {FindStatistics<T, V>(op, tiling, launch, operands.in<T>(Normalize::kX)),
          tiling,
          operands.in<T>(Normalize::kX),
          launch.in<T>(Normalize::kShortcut),
          op.relu,
          operands.out<T>(Normalize::kY),
          launch.out<uint8_t>(Normalize::kMask),
          launch.out<float>(Normalize::kCentre)};
}

inline bool ChooseAffineFormats(DType dtype, Signature& signature) {
  if (AnyEmpty(signature)) return false;
  ArrangeImages(signature.in, dtype, {Normalize::kX, Normalize::kShortcut});
  ArrangeImages(signature.out, dtype, {Normalize::kY});
  TensorDesc& mask = signature.out[Normalize::kMask];
  if (mask.present()) mask = MaskFor(signature.in[Normalize::kX]);
  return true;
}

}  // namespace caffe::core::cuda
