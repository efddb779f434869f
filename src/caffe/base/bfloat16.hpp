// bf16 on the host: the upper 16 bits of a float.
#pragma once

#include <bit>
#include <cstdint>

namespace caffe::core {

struct HostBf16 {
  HostBf16() = default;
  /// Rounds to nearest, ties to even.
  explicit HostBf16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool nan = (wide & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<uint16_t>(nan ? 0x7FC0 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

}  // namespace caffe::core
