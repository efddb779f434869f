// What the tuned kernels share: 16-byte accesses, arithmetic in float, and cheap index math.
#pragma once

#ifdef __CUDACC_RTC__
#include "caffe/backend/cuda/jit/prelude.cuh"
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <type_traits>

#include "caffe/backend/cuda/launch.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/device/cuda_check.hpp"
#endif

namespace caffe::core::cuda {

inline constexpr int kThreads = 256;
/// How many neighbouring elements a thread takes, where the sizes allow it.
inline constexpr int kWide = 8;

/// V elements that move to and from memory together.
template <typename T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T at[V];
  __device__ float operator[](int i) const { return static_cast<float>(at[i]); }
};

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>;

/// 16-bit floats stay packed in pairs until they are used, or each would take a whole register.
template <typename T, int V>
requires(kIsHalf<T>&& V > 1) struct alignas(2 * V) Pack<T, V> {
  uint32_t pairs[V / 2];

  __device__ float operator[](int i) const {
    const uint32_t pair = pairs[i / 2];
    if constexpr (std::is_same_v<T, __half>) {
      return __half2float(__ushort_as_half(i % 2 == 0 ? pair & 0xFFFF : pair >> 16));
    } else {
      return __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xFFFF0000);
    }
  }
};

/// Bytes stay packed likewise. One in the place of a float's last byte needs no conversion.
template <int V>
requires(V >= 4) struct alignas(V) Pack<uint8_t, V> {
  uint32_t fours[V / 4];

  __device__ float operator[](int i) const {
    return __uint_as_float(__byte_perm(fours[i / 4], 0x4B000000, 0x7650 + i % 4)) - 0x1p23F;
  }
};

template <int V, typename T>
__device__ Pack<T, V> Load(const T* from) {
  return *reinterpret_cast<const Pack<T, V>*>(from);
}

/// Loads a pack if `wanted`, and otherwise returns zeros without touching memory.
template <int V, typename T>
__device__ Pack<T, V> LoadIf(bool wanted, const T* from) {
  Pack<T, V> pack{};
  if (wanted) pack = Load<V>(from);
  return pack;
}

/// Prefetches an address into the L2 cache.
__device__ inline void Prefetch(const void* memory) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(memory));
}

template <typename Pair>
__device__ uint32_t BitsOf(Pair pair) {
  uint32_t bits;
  memcpy(&bits, &pair, sizeof(bits));
  return bits;
}

/// Shifts `higher` up by 16 bits, and puts the two nearest bytes below it. NaN becomes 0.
__device__ inline uint32_t PackBytes(float first, float second, uint32_t higher) {
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
      : "+r"(higher)
      : "r"(__float2int_rn(second)), "r"(__float2int_rn(first)));
  return higher;
}

template <typename T, int V>
__device__ Pack<T, V> Narrow(const float (&values)[V]) {
  Pack<T, V> pack;
  if constexpr (std::is_same_v<T, uint8_t>) {
#pragma unroll
    for (int i = 0; i < V; i += V < 4 ? 1 : 4) {
      if constexpr (V < 4) {
        pack.at[i] = PackBytes(values[i], 0, 0);
      } else {
        pack.fours[i / 4] =
            PackBytes(values[i], values[i + 1], PackBytes(values[i + 2], values[i + 3], 0));
      }
    }
  } else if constexpr (kIsHalf<T> && V > 1) {
#pragma unroll
    for (int i = 0; i < V; i += 2) {
      if constexpr (std::is_same_v<T, __half>) {
        pack.pairs[i / 2] = BitsOf(__floats2half2_rn(values[i], values[i + 1]));
      } else {
        pack.pairs[i / 2] = BitsOf(__floats2bfloat162_rn(values[i], values[i + 1]));
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < V; ++i) pack.at[i] = static_cast<T>(values[i]);
  }
  return pack;
}

template <int V, typename T>
__device__ void Store(T* to, const float (&values)[V]) {
  *reinterpret_cast<Pack<T, V>*>(to) = Narrow<T>(values);
}

/// The greater of the two, or NaN if `value` is.
__device__ inline float AtLeast(float value, float least) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(least));
  return value;
#else
  return value < least ? least : value;
#endif
}

/// Combines the values of the lanes that are a multiple of `kApart` from each other.
template <int kApart = 1, typename Combine>
__device__ float AcrossWarp(float value, Combine combine) {
#pragma unroll
  for (int reach = 16; reach >= kApart; reach /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, reach));
  return value;
}

template <int kApart = 1>
__device__ float SumAcrossWarp(float value) {
  return AcrossWarp<kApart>(value, [](float a, float b) { return a + b; });
}

/// Divides numbers below 2^31 by a constant, with a multiplication and a shift.
class Divisor {
 public:
  Divisor() = default;
#ifndef __CUDACC_RTC__
  explicit Divisor(int64_t value) : value_(static_cast<uint32_t>(std::max<int64_t>(value, 1))) {
    while ((uint64_t{1} << shift_) < value_) ++shift_;
    magic_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - value_) << 32) / value_ + 1);
  }
#endif

  __host__ __device__ int value() const { return static_cast<int>(value_); }
  __device__ int Divide(uint32_t n) const { return (__umulhi(n, magic_) + n) >> shift_; }
  /// Returns the remainder, and leaves the quotient in `n`.
  __device__ int DivMod(int& n) const {
    const int whole = n;
    n = Divide(whole);
    return whole - n * value();
  }

 private:
  uint32_t value_ = 1, magic_ = 1, shift_ = 0;
};

/// This thread's number in a grid from LaunchEach.
__device__ inline unsigned ThreadIndex() { return blockIdx.x * kThreads + threadIdx.x; }

/// CUDA's programmatic dependent launch. A kernel whose first parameter is one of these is started
/// before the one before it has ended, which hides the launch. Each of its threads calls Wait
/// before it touches global memory, and none of its pointers is `__restrict__`, which would let
/// loads move above that call.
struct DependentLaunch {
  __device__ void Wait() const {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  }
  /// Lets the next kernel start now, and not only as this one's blocks end. Its blocks then wait in
  /// the room that other lanes could use, so this is for kernels that leave the GPU mostly idle.
  __device__ void Trigger() const {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
  }
};

#ifndef __CUDACC_RTC__
/// The arguments, which follow the DependentLaunch, must have the layouts of the parameters.
template <typename... Arguments>
void LaunchCompiled(const void* kernel, const Grid& grid, Stream stream,
                    const Arguments&... arguments) {
  const DependentLaunch dependency{};
  const void* pointers[] = {&dependency, &arguments...};
  LaunchEarly(kernel, grid, stream, const_cast<void**>(pointers));
}

template <typename... Parameters, typename... Arguments>
void LaunchGrid(void (*kernel)(DependentLaunch, Parameters...), const Grid& grid, Stream stream,
                const Arguments&... arguments) {
  LaunchCompiled<Parameters...>(reinterpret_cast<const void*>(kernel), grid, stream, arguments...);
}

/// Starts at least `threads` threads.
template <typename... Parameters, typename... Arguments>
void LaunchEach(void (*kernel)(Parameters...), int64_t threads, Stream stream,
                Arguments... arguments) {
  if (threads == 0) return;
  const auto blocks = static_cast<unsigned>(CeilDiv(threads, kThreads));
  if constexpr ((std::is_same_v<Parameters, DependentLaunch> || ...)) {
    LaunchGrid(kernel, {blocks, kThreads}, stream, arguments...);
  } else {
    kernel<<<blocks, kThreads, 0, stream>>>(arguments...);
    CheckLaunch();
  }
}

/// Calls `use(T{})` with the C++ type of fp32, bf16 or fp16.
template <typename Use>
auto WithType(DType dtype, Use use) {
  if (dtype == DType::kBF16) return use(__nv_bfloat16{});
  if (dtype == DType::kF16) return use(__half{});
  return use(float{});
}

/// Calls `use(T{}, width)`, where the constant `width` is kWide if that divides `run`, or else 1.
template <typename Use>
auto WithPack(DType dtype, int64_t run, Use use) {
  return WithType(dtype, [&](auto element) {
    if (run % kWide == 0) return use(element, std::integral_constant<int, kWide>{});
    return use(element, std::integral_constant<int, 1>{});
  });
}
#endif

}  // namespace caffe::core::cuda
