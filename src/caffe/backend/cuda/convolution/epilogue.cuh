// The device's side of an Epilogue, for every kernel that holds neighbouring channels of a result.
#pragma once

#include "caffe/backend/cuda/columns.cuh"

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

template <typename T, bool kForward>
struct Finisher {
#ifndef __CUDACC_RTC__
  Finisher(const Epilogue& epilogue, const Launch& launch)
      : result(launch.out<T>()), summed(epilogue.sums > 0) {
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
      if (partner_gates || epilogue.sums == 2)
        partner = launch.in<T>(partner_gates ? Back::kGate : Back::kPartner);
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
            LoadIf<V>(!kForward && partner != nullptr, partner + offset), GateByte(offset)};
  }
  __device__ unsigned GateByte(int offset) const {
    return !kForward && gate != nullptr ? gate[static_cast<unsigned>(offset) / 8] : ~0U;
  }
  /// For a kernel that has no registers to hold a row while it computes.
  __device__ void Prefetch(int offset) const {
    if (addend != nullptr) cuda::Prefetch(addend + offset);
    if (!kForward && partner != nullptr) cuda::Prefetch(partner + offset);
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
        values[i] = relu && sum < 0 ? 0 : sum;
      }
      if (V == 8 && mask != nullptr) mask[static_cast<unsigned>(offset) / 8] = Signs<V>(values);
    } else {
      const unsigned open =
          partner_gates ? Signs<V>(row.partner) : row.gate_byte >> (V < 8 ? offset % 8 : 0);
#pragma unroll
      for (int i = 0; i < V; ++i) values[i] = open >> i & 1 ? values[i] : 0;
    }
    const Pack<T, V> rounded = Narrow<T>(values);
    if (result != nullptr) *reinterpret_cast<Pack<T, V>*>(result + offset) = rounded;
    if (!summed) return;
      // The sums are taken of the rounded values: in a channel that hardly varies, rounding moves
      // the mean by many standard deviations.
#pragma unroll
    for (int i = 0; i < V; ++i) {
      sums.at[0][i] += rounded[i];
      sums.at[1][i] += rounded[i] * (kForward ? rounded[i] : row.partner[i]);
    }
  }

  T* result;
  const T *bias = nullptr, *addend = nullptr, *partner = nullptr;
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

}  // namespace caffe::core::cuda
