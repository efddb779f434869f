// A loop whose every iteration searches a list. On a GPU a warp shares a long list, and otherwise
// one thread has it all.
#pragma once

#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {

/// All members must make the same calls, and all get the same results.
struct Warp {
  static constexpr int kSize = 32;
  /// A member takes the items `member`, `member + size` and so on.
  int member, size;

  /// Shows each member what the others have written.
  CAFFE_HOST_DEVICE void Sync() const {
#ifdef __CUDA_ARCH__
    if (size > 1) __syncwarp();
#endif
  }

  /// The best of the members' items, where `better(a, b)` is a total order. -1 stands for none.
  template <typename Better>
  CAFFE_HOST_DEVICE int64_t Best(int64_t own, [[maybe_unused]] Better better) const {
#ifdef __CUDA_ARCH__
    for (int distance = size / 2; distance > 0; distance /= 2) {
      const int64_t other = __shfl_xor_sync(~0U, own, distance);
      if (other >= 0 && (own < 0 || better(other, own))) own = other;
    }
#endif
    return own;
  }

  template <typename T>
  CAFFE_HOST_DEVICE T Sum(T own) const {
#ifdef __CUDA_ARCH__
    for (int distance = size / 2; distance > 0; distance /= 2)
      own += __shfl_xor_sync(~0U, own, distance);
#endif
    return own;
  }

  /// All members call `visit(i)`, in order, for each i in [0, count) that `passes`. Each call sees
  /// what was written before it.
  template <typename Test, typename Visit>
  CAFFE_HOST_DEVICE void Filter(int64_t count, Test passes, Visit visit) const {
    for (int64_t first = 0; first < count; first += size) {
      unsigned passed = first + member < count && passes(first + member) ? 1 : 0;
#ifdef __CUDA_ARCH__
      if (size > 1) {
        for (passed = __ballot_sync(~0U, passed); passed != 0; passed &= passed - 1) {
          __syncwarp();
          visit(first + __ffs(passed) - 1);
        }
      }
#endif
      if (passed != 0) visit(first);
    }
  }

  /// Each member adds to an element, or with -1 to none. Those that meet do so in their order.
  template <typename T>
  CAFFE_HOST_DEVICE void Scatter(T* array, int index, T value) const {
#ifdef __CUDA_ARCH__
    if (size > 1) {
      const int turn = __popc(__match_any_sync(~0U, index) & ((1U << member) - 1));
      for (int now = 0; __any_sync(~0U, index >= 0 && turn >= now); ++now) {
        if (index >= 0 && turn == now) array[index] += value;
        __syncwarp();
      }
      return;
    }
#endif
    if (index >= 0) array[index] += value;
  }
};

template <typename Body>
struct WarpMember {
  CAFFE_HOST_DEVICE void operator()(int64_t thread) const {
    body(size > 1 ? thread / Warp::kSize : thread,
         Warp{static_cast<int>(thread & (size - 1)), size});
  }
  Body body;
  int size;
};

/// Calls `body(i, warp)` for each i in [0, count), in any order and in parallel. The lists have
/// about `length` items.
template <typename Body>
void ForEachInWarps(const Launch& launch, int64_t count, int64_t length, Body body) {
#ifdef __CUDACC__
  if (launch.device == Device::kGpu) {
    // With enough iterations to fill the GPU, neighbouring threads do better to take one each.
    const int size = length >= 2 * Warp::kSize && count < 256 * length ? Warp::kSize : 1;
    return ForEach(launch, count * size, WarpMember<Body>{body, size});
  }
#endif
#pragma omp parallel for firstprivate(body) if (count > 1 && count * length >= kParallelWork)
  for (int64_t i = 0; i < count; ++i) body(i, Warp{0, 1});
}

}  // namespace caffe::core::reference
