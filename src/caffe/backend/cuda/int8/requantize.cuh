// From an int8 convolution's scaled sums to its stored result.
#pragma once

#include "caffe/backend/cuda/region/device.cuh"
#include "caffe/backend/requantization.hpp"

namespace caffe::core::cuda::int8 {

/// A kernel's operands. The packed weights are described in filters.hpp.
struct Operands {
  RegionArguments activation;
  Requantization steps;
  const uint8_t *image, *addend;
  const int8_t* filters;
  const int* starts;
  const float *scales, *bias;
  void* result;
  int zero_point;
};

enum class Addend { kNone, kFirst, kLast };

/// `Activation` is a prologue's code, or NoPrologue. Results lie in aligned packs of kAligned, and
/// kSpanOfFilters is Filters::span.
template <typename Out, int kAligned, int kSpanOfFilters, bool kRounds, Addend kAddend,
          bool kClamps, bool kZeroPoint, bool kBorders, typename Activation>
struct Requantizer : Operands {
  static constexpr int kPack = kAligned, kSpan = kSpanOfFilters;
  static constexpr bool kHasAddend = kAddend != Addend::kNone, kHasZeroPoint = kZeroPoint;
  /// Whether the starts differ from pixel to pixel.
  static constexpr bool kHasBorders = kBorders;

  __device__ float Factor(int channel) const { return steps.Factor(scales[channel]); }
  /// Unlike the CPU's, it leads to the inner grid's codes, whose range a conversion enforces.
  __device__ float Offset(int channel) const {
    return steps.Offset(bias != nullptr ? bias[channel] : 0) - steps.inner_low;
  }

  template <int V>
  __device__ Pack<uint8_t, V> Read(bool exists, int offset) const {
    return LoadIf<V>(kHasAddend && exists, addend + offset);
  }

  /// Leaves the results in `values` too.
  template <int V>
  __device__ void Finish(float (&values)[V], const Pack<uint8_t, V>& added, int offset) const {
    if constexpr (kRounds) {
      const Pack<uint8_t, V> codes = Narrow<uint8_t>(values);
      const float shift = fmaf(steps.inner_low, steps.inner_factor, steps.shift);
#pragma unroll
      for (int i = 0; i < V; ++i) values[i] = fmaf(codes[i], steps.inner_factor, shift);
    }
#pragma unroll
    for (int i = 0; i < V; ++i) {
      if (kAddend == Addend::kFirst) values[i] = fmaf(added[i], steps.addend_factor, values[i]);
      if (kClamps) values[i] = fminf(fmaxf(values[i], steps.low), steps.high);
    }
    if constexpr (!std::is_same_v<Activation, NoPrologue>) {
      const auto& function = reinterpret_cast<const Activation&>(activation);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        float pair[2] = {values[i]};
        function.Apply(pair, function.Begin(0), 0, 0);
        values[i] = std::is_same_v<Out, uint8_t> || kAddend == Addend::kLast
                        ? fmaf(pair[0], steps.output_factor, steps.output_shift)
                        : pair[0];
        if (kAddend == Addend::kLast) values[i] = fmaf(added[i], steps.addend_factor, values[i]);
      }
    }
    Store(static_cast<Out*>(result) + offset, values);
  }
};

}  // namespace caffe::core::cuda::int8
