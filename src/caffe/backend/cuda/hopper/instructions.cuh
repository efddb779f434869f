// Hopper's instructions, one function each. Addresses in shared memory are 32-bit offsets.
#pragma once

#ifndef __CUDACC_RTC__
#include <cuda.h>
#endif

#include "caffe/backend/cuda/mma.cuh"

namespace caffe::core::cuda::hopper {

/// Counts arrivals and bytes, and flips its phase when both are complete.
struct Barrier {
  uint32_t address;

  __device__ void Init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  __device__ void Arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  __device__ void ArriveExpecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Waits until the phase of this parity is complete.
  __device__ void Wait(uint32_t parity) const {
    asm volatile(
        "{\n.reg .pred done;\nAGAIN:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra AGAIN;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Shows this thread's writes to shared memory to the TMA and the tensor cores.
__device__ inline void FenceForAsyncReaders() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// A warp group releases or acquires registers (setmaxnreg) until each thread has `kCount`.
template <int kCount>
__device__ void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
__device__ void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

__device__ inline void PrefetchMap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void LoadBox(uint32_t to, Barrier full, const CUtensorMap& map, int2 at) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4}], [%2];" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(at.x), "r"(at.y)
      : "memory");
}

__device__ inline void LoadBox(uint32_t to, Barrier full, const CUtensorMap& map, int4 at) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

__device__ inline void LoadBox(uint32_t to, Barrier full, const CUtensorMap& map, int4 at,
                               int outermost) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(outermost)
      : "memory");
}

__device__ inline void LoadBytes(uint32_t to, Barrier full, const void* from, int bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(full.address)
      : "memory");
}

/// `at` is the channel, column, row and image of the first window's corner.
__device__ inline void LoadWindows(uint32_t to, Barrier full, const CUtensorMap& map, int4 at,
                                   uint16_t across, uint16_t down) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(across),
      "h"(down)
      : "memory");
}

/// Prefetches a box into the L2 cache. That cache is coherent, so this is safe before
/// DependentLaunch::Wait.
__device__ inline void PrefetchBox(const CUtensorMap& map, int4 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
               : "memory");
}

__device__ inline void ArriveInCluster() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
__device__ inline void WaitForCluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Writes to the shared memory of a block of this cluster.
__device__ inline void StoreInCluster(int block, uint32_t address, float first, float second) {
  asm volatile(
      "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
      "st.shared::cluster.v2.f32 [remote], {%2, %3};\n}" ::"r"(address),
      "r"(block), "f"(first), "f"(second)
      : "memory");
}

/// Waits for `threads` threads at one of the block's barriers other than __syncthreads' 0.
__device__ inline void SyncThreads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Describes 16 terms of the sum, from the `16 * part`-th on, in swizzled boxes that follow each
/// other from `address`. A box has kRows rows of kRun elements.
template <Major kMajor, int kRun = 64, int kRows = 64>
__device__ uint64_t Factor(uint32_t address, int part) {
  constexpr uint64_t kSwizzled = uint64_t{kRun == 64 ? 1 : kRun == 32 ? 2 : 3} << 62;
  constexpr uint64_t kBetweenEights = uint64_t{kRun} << 32;  // These count in 16 bytes.
  constexpr uint64_t kBetweenBoxes = uint64_t{kMajor == Major::kMn ? kRows * kRun / 8 : 1} << 16;
  const uint32_t start = ((address & 0x3FFFF) >> 4) + part * (kMajor == Major::kMn ? 2 * kRun : 2);
  return kSwizzled | kBetweenEights | kBetweenBoxes | start;
}

// clang-format off
#define CAFFE_SUMS4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define CAFFE_SUMS16(i) CAFFE_SUMS4(i), CAFFE_SUMS4(i + 4), CAFFE_SUMS4(i + 8), CAFFE_SUMS4(i + 12)
#define CAFFE_FIRST16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define CAFFE_FIRST32 CAFFE_FIRST16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define CAFFE_FIRST64 CAFFE_FIRST32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define CAFFE_WGMMA_AS(type, columns, registers, adds, factors, majors, ...)                       \
  asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, " adds ", 0;\n"                             \
               "wgmma.mma_async.sync.aligned.m64n" columns "k16.f32." type "." type                \
               " {" registers "}, " factors ", adds, 1, 1, " majors ";\n}"                         \
               : __VA_ARGS__ : CAFFE_FACTORS)
#define CAFFE_WGMMA(...)                                                                           \
  if constexpr (std::is_same_v<T, __half>) CAFFE_WGMMA_AS("f16", __VA_ARGS__);                     \
  else CAFFE_WGMMA_AS("bf16", __VA_ARGS__)

/// Starts a product of 64 x 16 and 16 x (2 * kCount), by four warps. A thread holds, for each 8
/// columns j, sums[4 * j + 2 * h + e] of row 16 * warp + 8 * h + lane / 4 and column
/// 8 * j + 2 * (lane % 4) + e.
template <typename T, Major kLeft, Major kRight, int kCount>
__device__ void StartProduct(float (&sums)[kCount], uint64_t left, uint64_t right, bool accumulate) {
#define CAFFE_FACTORS "r"(int{accumulate}), "l"(left), "l"(right), "n"(int(kLeft)), "n"(int(kRight))
  if constexpr (kCount == 4) {
    CAFFE_WGMMA("8", "%0,%1,%2,%3", "%4", "%5, %6", "%7, %8", CAFFE_SUMS4(0));
  } else if constexpr (kCount == 32) {
    CAFFE_WGMMA("64", CAFFE_FIRST32, "%32", "%33, %34", "%35, %36", CAFFE_SUMS16(0), CAFFE_SUMS16(16));
  } else {
    static_assert(kCount == 64);
    CAFFE_WGMMA("128", CAFFE_FIRST64, "%64", "%65, %66", "%67, %68",
                CAFFE_SUMS16(0), CAFFE_SUMS16(16), CAFFE_SUMS16(32), CAFFE_SUMS16(48));
  }
#undef CAFFE_FACTORS
}

/// Likewise adds a product whose left factor is in registers, as LoadMatrices leaves it. Those must
/// not change before the product is done.
template <typename T, Major kRight, int kCount>
__device__ void StartProduct(float (&sums)[kCount], const uint32_t (&left)[4], uint64_t right, bool accumulate = true) {
#define CAFFE_FACTORS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "n"(int(kRight)), "r"(int{accumulate})
  if constexpr (kCount == 16) {
    CAFFE_WGMMA("32", CAFFE_FIRST16, "%22", "{%16,%17,%18,%19}, %20", "%21", CAFFE_SUMS16(0));
  } else if constexpr (kCount == 32) {
    CAFFE_WGMMA("64", CAFFE_FIRST32, "%38", "{%32,%33,%34,%35}, %36", "%37", CAFFE_SUMS16(0), CAFFE_SUMS16(16));
  } else {
    static_assert(kCount == 64);
    CAFFE_WGMMA("128", CAFFE_FIRST64, "%70", "{%64,%65,%66,%67}, %68", "%69",
                CAFFE_SUMS16(0), CAFFE_SUMS16(16), CAFFE_SUMS16(32), CAFFE_SUMS16(48));
  }
#undef CAFFE_FACTORS
}

/// Likewise for 32 terms of K-major bytes: unsigned ones on the left, and signed ones on the right.
template <int kCount>
__device__ void StartProduct(int (&sums)[kCount], uint64_t left, uint64_t right, bool accumulate) {
#undef CAFFE_SUMS4
#define CAFFE_SUMS4(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define CAFFE_WGMMA_BYTES(columns, registers, adds, factors, ...)                                  \
  asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, " adds ", 0;\n"                             \
               "wgmma.mma_async.sync.aligned.m64n" columns "k32.s32.u8.s8 {" registers "}, "       \
               factors ", adds;\n}" : __VA_ARGS__ : "r"(int{accumulate}), "l"(left), "l"(right))
  if constexpr (kCount == 16) {
    CAFFE_WGMMA_BYTES("32", CAFFE_FIRST16, "%16", "%17, %18", CAFFE_SUMS16(0));
  } else if constexpr (kCount == 32) {
    CAFFE_WGMMA_BYTES("64", CAFFE_FIRST32, "%32", "%33, %34", CAFFE_SUMS16(0), CAFFE_SUMS16(16));
  } else {
    static_assert(kCount == 64);
    CAFFE_WGMMA_BYTES("128", CAFFE_FIRST64, "%64", "%65, %66",
                      CAFFE_SUMS16(0), CAFFE_SUMS16(16), CAFFE_SUMS16(32), CAFFE_SUMS16(48));
  }
#undef CAFFE_WGMMA_BYTES
}

#undef CAFFE_WGMMA
#undef CAFFE_WGMMA_AS
#undef CAFFE_FIRST64
#undef CAFFE_FIRST32
#undef CAFFE_FIRST16
#undef CAFFE_SUMS16
#undef CAFFE_SUMS4
// clang-format on

__device__ inline void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until all but the last `kPending` committed groups of products are done.
template <int kPending>
__device__ void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of `sums` across this point.
template <int kCount>
__device__ void Pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

}  // namespace caffe::core::cuda::hopper
