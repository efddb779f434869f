// The tensor-core instructions of single warps, which every GPU from Turing on has.
#pragma once

#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {

/// The layout of a GEMM operand in shared memory, in the terms of PTX. In a K-major operand the
/// terms of the sum are contiguous; in an MN-major one, the rows or columns of the product are.
enum class Major { kK, kMn };

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Whether the architecture being compiled multiplies T on tensor cores; float stands for tf32.
template <typename T>
#if __CUDA_ARCH__ >= 800
inline constexpr bool kHasTensorCores = true;
#else
inline constexpr bool kHasTensorCores = std::is_same_v<T, __half>;
#endif

/// Four matrices of 8 rows of 16 bytes; lanes 8 * i to 8 * i + 7 name the rows of the i-th.
template <bool kTransposed>
__device__ void LoadMatrices(uint32_t (&to)[4], uint32_t row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
  }
}

template <bool kTransposed>
__device__ void LoadMatrices(uint32_t (&to)[4], const void* row) {
  LoadMatrices<kTransposed>(to, SharedAddress(row));
}

/// Rounds to the nearest tf32. Without this, tensor cores would truncate.
__device__ inline void RoundToTf32(uint32_t& bits) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
}

/// Adds a product of 16 rows and 16 columns, each of 32 bytes of terms. The left matrices go down
/// first, then along the sum, and the right ones along the sum first. sums[j][2 * h + e] is of row
/// 8 * h + lane / 4 and column 8 * j + 2 * (lane % 4) + e. Traps unless kHasTensorCores<T>.
template <typename T>
__device__ void AddProduct(float (&sums)[2][4], const uint32_t (&left)[4],
                           const uint32_t (&right)[4]) {
#define CAFFE_MMA_SUMS "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define CAFFE_MMA(depth, type)                                                     \
  asm("mma.sync.aligned.m16n8k" depth ".row.col.f32." type "." type                \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                 \
      : CAFFE_MMA_SUMS                                                             \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[2 * j]), \
        "r"(right[2 * j + 1]))
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    if constexpr (!kHasTensorCores<T>) {
      __trap();
    } else if constexpr (std::is_same_v<T, float>) {
      CAFFE_MMA("8", "tf32");
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      CAFFE_MMA("16", "bf16");
    } else {
#if __CUDA_ARCH__ >= 800
      CAFFE_MMA("16", "f16");
#else
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
            " {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : CAFFE_MMA_SUMS
            : "r"(left[2 * step]), "r"(left[2 * step + 1]), "r"(right[2 * j + step]));
      }
#endif
    }
  }
#undef CAFFE_MMA
#undef CAFFE_MMA_SUMS
}

/// A factor's four registers, ready for a product. Floats are rounded to tf32, or with kSplit each
/// becomes the sum of two such numbers.
template <typename T, bool kSplit = false>
struct MmaFactor {
  /// Keeps the low parts of tiny numbers from underflowing.
  static constexpr float kLowScale = 1024;

  __device__ void Set(const uint32_t (&loaded)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      high[i] = loaded[i];
      if constexpr (!kIsHalf<T>) RoundToTf32(high[i]);
      if constexpr (kSplit) {
        if (high[i] << 1 == 0xFF000000) high[i] = loaded[i];  // It may have been finite.
        low[i] =
            __float_as_uint((__uint_as_float(loaded[i]) - __uint_as_float(high[i])) * kLowScale);
        RoundToTf32(low[i]);
      }
    }
  }

  uint32_t high[4], low[4];
};

/// Split factors give fp32's accuracy, by three products. Tensor cores truncate as they add, so
/// those start from zero, and are then added to the sums.
template <typename T, bool kSplit>
__device__ void AddProduct(float (&sums)[2][4], const MmaFactor<T, kSplit>& left,
                           const MmaFactor<T, kSplit>& right) {
  if constexpr (kSplit) {
    float product[2][4] = {};
    AddProduct<T>(product, left.low, right.high);
    AddProduct<T>(product, left.high, right.low);
    // The low part of an infinity is NaN. Any finite number leaves the result to the high parts.
#pragma unroll
    for (int i = 0; i < 8; ++i)
      product[i / 4][i % 4] =
          fmaxf(product[i / 4][i % 4] * (1 / MmaFactor<T, kSplit>::kLowScale), -3e38F);
    AddProduct<T>(product, left.high, right.high);
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i / 4][i % 4] += product[i / 4][i % 4];
  } else {
    AddProduct<T>(sums, left.high, right.high);
  }
}

}  // namespace caffe::core::cuda
