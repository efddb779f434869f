// The device's side of an Epilogue, for every kernel that holds neighbouring channels of a result.
#pragma once

#include "caffe/backend/cuda/columns.cuh"
#include "caffe/backend/cuda/pitched.cuh"

#ifndef __CUDACC_RTC__
#include "caffe/backend/cuda/convolution/epilogue.hpp"
#include "caffe/ops/product/convolution.hpp"
#endif

namespace caffe::core::cuda {

template <typename T, int V>
struct FinisherRow {
  Pack<T, V> addend, partner;
  unsigned gate_byte;
};

/// Offsets count the result's elements as if it were dense.
template <typename T, bool kForward>
struct Finisher {
#ifndef __CUDACC_RTC__
  Finisher(const Epilogue& epilogue, const TensorDesc& format, const Launch& launch)
      : result(WithPitch(launch.out<T>(), format.shape.channels(), format.layout.pitch)),
        summed(epilogue.sums > 0) {
    using Back = ConvolutionDataGrad;
    if (epilogue.addend)
      addend = launch.in<T>(kForward ? int{Convolution::kAddend} : Back::kAddend);
    if constexpr (kForward) {
      if (epilogue.bias) bias = launch.in<T>(Convolution::kBias);
      if (epilogue.mask) mask = launch.out<uint8_t>(Convolution::kMask);
      relu = epilogue.relu;
    } else {
      if (epilogue.gate == Epilogue::Gate::kMask) gate = launch.in<uint8_t>(Back::kGate);
      partner_gates = epilogue.gate == Epilogue::Gate::kValues;
      if (partner_gates || epilogue.sums == 2) {
        partner = WithPitch(launch.in<T>(partner_gates ? Back::kGate : Back::kPartner),
                            format.shape.channels(), epilogue.partner_pitch);
      }
    }
  }
#endif

  template <int V>
  __device__ Pack<T, V> Bias(int column) const {
    return LoadIf<V>(kForward && bias != nullptr, bias + column);
  }

  /// Only loads, so that several can overlap.
  template <int V>
  __device__ FinisherRow<T, V> Read(int offset) const {
    return {LoadIf<V>(addend != nullptr, addend + offset),
            LoadIf<V>(!kForward && partner.memory != nullptr, partner + offset), GateByte(offset)};
  }
  __device__ unsigned GateByte(int offset) const {
    return !kForward && gate != nullptr ? gate[static_cast<unsigned>(offset) / 8] : ~0U;
  }
  __device__ bool reads() const {
    return addend != nullptr || partner.memory != nullptr || gate != nullptr;
  }
  /// For a kernel that has no registers to hold a row while it computes.
  __device__ void Prefetch(int offset) const {
    if (addend != nullptr) cuda::Prefetch(addend + offset);
    if (!kForward && partner.memory != nullptr) cuda::Prefetch(partner + offset);
    if (!kForward && gate != nullptr) cuda::Prefetch(gate + static_cast<unsigned>(offset) / 8);
  }

  /// Takes the product's `values` through the epilogue, and stores them unless `result` is null.
  template <int V>
  __device__ void Finish(float (&values)[V], const Pack<T, V>& shift, const FinisherRow<T, V>& row,
                         int offset, Sums<2, V>& sums) const {
    if (addend != nullptr) {
#pragma unroll
      for (int i = 0; i < V; ++i) values[i] += row.addend[i];
    }
    if constexpr (kForward) {
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const float sum = values[i] + shift[i];
        values[i] = relu ? AtLeast(sum, 0) : sum;
      }
      if (V == 8 && mask != nullptr) mask[static_cast<unsigned>(offset) / 8] = Signs<V>(values);
    } else {
      const unsigned open =
          partner_gates ? Signs<V>(row.partner) : row.gate_byte >> (V < 8 ? offset % 8 : 0);
#pragma unroll
      for (int i = 0; i < V; ++i) values[i] = open >> i & 1 ? values[i] : 0;
    }
    const Pack<T, V> rounded = Narrow<T>(values);
    if (result.memory != nullptr) *reinterpret_cast<Pack<T, V>*>(result + offset) = rounded;
    if (!summed) return;
      // The sums are taken of the rounded values: in a channel that hardly varies, rounding moves
      // the mean by many standard deviations.
#pragma unroll
    for (int i = 0; i < V; ++i) {
      sums.at[0][i] += rounded[i];
      sums.at[1][i] += rounded[i] * (kForward ? rounded[i] : row.partner[i]);
    }
  }

  Pitched<T> result;
  Pitched<const T> partner{};
  const T *bias = nullptr, *addend = nullptr;
  const uint8_t* gate = nullptr;
  uint8_t* mask = nullptr;
  bool summed, relu = false, partner_gates = false;

 private:
  template <int V, typename Values>
  __device__ static unsigned Signs(const Values& values) {
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < V; ++i) bits |= static_cast<unsigned>(values[i] > 0) << i;
    return bits;
  }
};

/// Adds up the epilogue's sums of a block whose warps all work on the same kColumns channels.
template <int kColumns>
struct BlockSums {
  static constexpr int kWarpFloats = 2 * kColumns;

  /// The lanes that are a multiple of kApart from each other have the same `column`.
  template <int kApart, int V>
  __device__ void Stage(const Sums<2, V>& sums, int column) const {
#pragma unroll
    for (int i = 0; i < 2 * V; ++i) {
      const float sum = SumAcrossWarp<kApart>(sums.at[i / V][i % V]);
      if (threadIdx.x % 32 < kApart)
        shared[threadIdx.x / 32 * kWarpFloats + i / V * kColumns + column + i % V] = sum;
    }
  }

  /// After a barrier, writes the first `columns` of the two sums to rows that are `pitch` apart.
  __device__ void Write(float* to, int columns, int pitch) const {
    for (int job = threadIdx.x; job < kWarpFloats; job += 32 * warps) {
      float sum = 0;
      for (int warp = 0; warp < warps; ++warp) sum += shared[warp * kWarpFloats + job];
      if (job % kColumns < columns) to[job / kColumns * pitch + job % kColumns] = sum;
    }
  }

  float* shared;
  int warps;
};

}  // namespace caffe::core::cuda
