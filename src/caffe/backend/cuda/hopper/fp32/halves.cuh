// An fp32 number as the sum of two fp16 ones, times a power of two, its unit. That takes the
// largest magnitude among some terms of a product to between 2^14 and 2^15. Terms down to 2^-17 of
// the largest keep 22 bits or more, and those below 2^-39 of it are flushed to 0.
//
// A right factor may be *lifted*: its low parts are then stored kLift times as large, and meet the
// left's high parts made that much smaller. That moves its two limits to 2^-28 and 2^-50.
#pragma once

#include "caffe/backend/cuda/hopper/ring.cuh"
#include "caffe/backend/cuda/hopper/window_axis.hpp"

namespace caffe::core::cuda::hopper::fp32 {

/// A box of floats has 64 rows of kRun.
inline constexpr int kRun = 32, kRowBytes = 128, kRunBytes = kBox * kRowBytes;

inline constexpr float kLift = 0x1p11F;

/// Of the terms that kLanes neighbouring lanes hold. It passes over NaN.
template <int kLanes, int kCount>
__device__ float LargestMagnitude(const float (&terms)[kCount]) {
  float parts[4];
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    parts[i % 4] = i < 4 ? fabsf(terms[i]) : fmaxf(parts[i % 4], fabsf(terms[i]));
  float largest = fmaxf(fmaxf(parts[0], parts[1]), fmaxf(parts[2], parts[3]));
#pragma unroll
  for (int reach = 1; reach < kLanes; reach *= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, reach));
  return largest;
}

struct Scale {
  Scale() = default;
  __device__ explicit Scale(float largest) {
    const int exponent = max(__float_as_int(largest) & 0x7F800000, 15 << 23);
    factor = __uint_as_float((268U << 23) - exponent);
    unit = largest > 0 ? __int_as_float(exponent - (14 << 23)) : 0;
  }

  /// Whether any term but 0 is less than so many units.
  template <int kCount>
  __device__ bool AnyBelow(float units, const float (&terms)[kCount]) const {
    unsigned least = ~0U;  // Twice the bits of the least magnitude but 0, less one.
#pragma unroll
    for (const float term : terms) least = min(least, 2 * __float_as_uint(term) - 1);
    return __uint_as_float(least / 2) * factor < units;
  }

  __device__ void Split(float first, float second, uint32_t& high, uint32_t& low,
                        float lift = 1) const {
    const Pack<__half, 2> rounded = Narrow<__half>({first * factor, second * factor});
    high = rounded.pairs[0];
    low = Narrow<__half>(
              {fmaf(first, factor, -rounded[0]) * lift, fmaf(second, factor, -rounded[1]) * lift})
              .pairs[0];
  }

  /// The unit is the inverse of the factor, or 0 if all terms are.
  float factor, unit;
};

/// Where the TMA has put a float of a box.
template <typename T = float>
__device__ const T& FloatAt(const unsigned char* box, int row, int column) {
  return *reinterpret_cast<const T*>(box + row * kRowBytes + (column * 4 ^ (row & 7) * 16));
}

/// The 64 terms of kRun columns of the right factor, which a warp turns into halves where they are.
/// They arrive as one box with a row for each term, or if K-major as two of half the height, with a
/// row for each column.
template <Major kMajor>
struct RightColumns {
  __device__ float Term(int column, int term) const {
    return kMajor == Major::kMn ? FloatAt(memory, term, column)
                                : FloatAt(memory, term / kRun * kRun + column, term % kRun);
  }

  /// The lane's own. In this order, neither the loads nor the stores of eight lanes share a bank.
  __device__ static int column() { return row() / 2 * 8 + eight() * 2 + row() % 2; }

  __device__ void Read(float (&terms)[kBox]) const {
#pragma unroll
    for (int term = 0; term < kBox; term += 4) {
      if constexpr (kMajor == Major::kK) {
        const auto four =
            FloatAt<Pack<float, 4>>(memory, term / kRun * kRun + column(), term % kRun);
#pragma unroll
        for (int i = 0; i < 4; ++i) terms[term + i] = four[i];
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) terms[term + i] = Term(column(), term + i);
      }
    }
    __syncwarp();
  }

  /// Leaves K-major halves: eight columns' high parts, then their low ones. The columns are
  /// permuted so that each thread of a product gets eight neighbours.
  __device__ void Write(const float (&terms)[kBox], const Scale& scale, float lift = 1) const {
#pragma unroll
    for (int term = 0; term < kBox; term += 8) {
      Pack<__half, 8> high, low;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        scale.Split(terms[term + 2 * i], terms[term + 2 * i + 1], high.pairs[i], low.pairs[i],
                    lift);
      unsigned char* to = memory + eight() * 2048 + row() * kRowBytes + (term * 2 ^ row() * 16);
      *reinterpret_cast<Pack<__half, 8>*>(to) = high;
      *reinterpret_cast<Pack<__half, 8>*>(to + 1024) = low;
    }
  }

  unsigned char* memory;

 private:
  __device__ static int row() { return threadIdx.x % 8; }
  __device__ static int eight() { return (threadIdx.x / 8 + row() / 2) % 4; }
};

/// Describes 16 terms of the high or the low parts that RightColumns::Write has left.
__device__ inline uint64_t RightHalves(uint32_t address, bool low, int part) {
  constexpr uint64_t kOtherParts = uint64_t{1024 / 16} << 32;
  return Factor<Major::kK>(address, 0) + kOtherParts + (low ? 1024 / 16 : 0) + 2 * part;
}

}  // namespace caffe::core::cuda::hopper::fp32
