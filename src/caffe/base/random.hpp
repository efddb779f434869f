// Counter-based random numbers: each is a pure function of a key and a position, so a result
// depends on neither the device nor the number of threads, and can be drawn again.
#pragma once

#include <cmath>
#include <cstdint>

#include "caffe/base/host_device.hpp"

namespace caffe::core {

struct RandomBits {
  uint32_t word[4];
};

/// Philox 4x32 with ten rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
CAFFE_HOST_DEVICE inline RandomBits Philox(uint64_t key, uint64_t stream, uint64_t position) {
  auto k0 = static_cast<uint32_t>(key);
  auto k1 = static_cast<uint32_t>(key >> 32);
  RandomBits bits{{static_cast<uint32_t>(position), static_cast<uint32_t>(position >> 32),
                   static_cast<uint32_t>(stream), static_cast<uint32_t>(stream >> 32)}};
  for (int round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xD2511F53} * bits.word[0];
    const uint64_t b = uint64_t{0xCD9E8D57} * bits.word[2];
    bits = {{static_cast<uint32_t>(b >> 32) ^ bits.word[1] ^ k0, static_cast<uint32_t>(b),
             static_cast<uint32_t>(a >> 32) ^ bits.word[3] ^ k1, static_cast<uint32_t>(a)}};
    k0 += 0x9E3779B9;
    k1 += 0xBB67AE85;
  }
  return bits;
}

/// A new key for each `index`.
CAFFE_HOST_DEVICE inline uint64_t DeriveKey(uint64_t key, uint64_t index) {
  const RandomBits bits = Philox(key, ~uint64_t{0}, index);
  return uint64_t{bits.word[0]} << 32 | bits.word[1];
}

/// Strictly between 0 and 1.
CAFFE_HOST_DEVICE inline float UnitFloat(uint32_t word) {
  return (static_cast<float>(word >> 9) + 0.5F) * 0x1p-23F;
}

/// Two independent standard normal values, by the Box-Muller transform.
CAFFE_HOST_DEVICE inline void NormalPair(uint32_t a, uint32_t b, float* out) {
  const float angle = 6.2831853F * (UnitFloat(b) - 0.5F);
#ifdef __CUDA_ARCH__
  const float radius = sqrtf(fabsf(2 * __logf(UnitFloat(a))));
  out[0] = radius * __cosf(angle);
  out[1] = radius * __sinf(angle);
#else
  const float radius = std::sqrt(-2 * std::log(UnitFloat(a)));
  out[0] = radius * std::cos(angle);
  out[1] = radius * std::sin(angle);
#endif
}

}  // namespace caffe::core
