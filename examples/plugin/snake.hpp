// The Snake activation of Ziyin, Hartwig and Ueda (2020), for both devices. It includes nothing of
// Caffe's, which makes the kernels quick to compile.
#pragma once

#include <cmath>

#ifdef __CUDACC__
#define SNAKE_ANYWHERE __host__ __device__
#else
#define SNAKE_ANYWHERE
#endif

namespace snake {

template <typename T>
struct Snake {
  T frequency;

  SNAKE_ANYWHERE T Value(T x) const {
    const T wave = std::sin(frequency * x);
    return x + wave * wave / frequency;
  }
  SNAKE_ANYWHERE T Slope(T x) const { return 1 + std::sin(2 * frequency * x); }

  /// These launch on the default stream, where all of Caffe's work is ordered.
  void ForwardOnGpu(int count, const T* x, T* y) const;
  void BackwardOnGpu(int count, const T* x, const T* dy, T* dx) const;
};

}  // namespace snake
