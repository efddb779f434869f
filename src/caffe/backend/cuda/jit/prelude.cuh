// Under NVRTC, this stands in for the standard headers and CUDA's own. Those need a toolkit on the
// machine, and would make a kernel compile many times as long.
#pragma once

using int8_t = signed char;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;

namespace std {
template <typename A, typename B>
inline constexpr bool is_same_v = false;
template <typename A>
inline constexpr bool is_same_v<A, A> = true;
}  // namespace std

struct alignas(64) CUtensorMap {
  uint64_t opaque[16];
};

struct __half {
  __half() = default;
  __device__ explicit __half(float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  }
  __device__ explicit operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
  uint16_t bits;
};

struct __nv_bfloat16 {
  __nv_bfloat16() = default;
  __device__ explicit __nv_bfloat16(float value) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  }
  __device__ explicit operator float() const { return __uint_as_float(uint32_t{bits} << 16); }
  uint16_t bits;
};

__device__ inline __half __ushort_as_half(uint16_t bits) {
  __half half;
  half.bits = bits;
  return half;
}

__device__ inline float __half2float(__half half) { return static_cast<float>(half); }

__device__ inline uint32_t __floats2half2_rn(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return __half(low).bits | uint32_t{__half(high).bits} << 16;
#endif
}

__device__ inline uint32_t __floats2bfloat162_rn(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
