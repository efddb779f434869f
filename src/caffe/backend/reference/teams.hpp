// A loop whose every iteration is a small parallel program: on a GPU a block of threads runs it
// together, and on the CPU one thread alone.
#pragma once

#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {

inline constexpr int kGpuTeamSize = 512;

/// All members must make the same calls of Sync, Sum and Max. Each of those shows every member what
/// the others have written.
struct Team {
  /// A member takes the items `member`, `member + size` and so on.
  int member, size;

  CAFFE_HOST_DEVICE void Sync() const {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }
  /// Added in the same order in every run.
  CAFFE_HOST_DEVICE double Sum(double value) const { return Join<true>(value); }
  CAFFE_HOST_DEVICE uint64_t Max(uint64_t value) const { return Join<false>(value); }

 private:
  template <bool kAdds, typename Value>
  CAFFE_HOST_DEVICE Value Join(Value value) const {
#ifdef __CUDA_ARCH__
    constexpr int kWarp = 32;
    __shared__ Value of_warp[kGpuTeamSize / kWarp];
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      const Value other = __shfl_xor_sync(~0U, value, distance);
      value = kAdds ? value + other : other > value ? other : value;
    }
    Sync();  // The last call's results may not have been read yet.
    if (member % kWarp == 0) of_warp[member / kWarp] = value;
    Sync();
    value = 0;
    for (const Value other : of_warp) value = kAdds ? value + other : other > value ? other : value;
#endif
    return value;
  }
};

#ifdef __CUDACC__
template <typename Body>
__global__ void __launch_bounds__(kGpuTeamSize) TeamKernel(Body body) {
  body(static_cast<int>(blockIdx.x), Team{static_cast<int>(threadIdx.x), kGpuTeamSize});
}
#endif

/// Has a Team call `body(i, team)` for each i in [0, count), in any order and in parallel.
template <typename Body>
void ForEachInTeams(const Launch& launch, int count, Body body) {
  if (count <= 0) return;
#ifdef __CUDACC__
  if (launch.device == Device::kGpu) {
    TeamKernel<<<count, kGpuTeamSize, 0, launch.stream>>>(body);
    return CheckLaunch();
  }
#endif
#pragma omp parallel for schedule(dynamic) firstprivate(body) if (count > 1)
  for (int i = 0; i < count; ++i) body(i, Team{0, 1});
}

}  // namespace caffe::core::reference
