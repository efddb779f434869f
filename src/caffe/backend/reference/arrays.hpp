// Kernels on bare arrays in GPU memory, for util/math_functions. They run on the main stream.
#pragma once

#include "caffe/device/device.hpp"
#include "caffe/ops/array_math.hpp"

namespace caffe::core::reference {

template <typename T>
void MapOnGpu(ArrayFunction function, const ArrayCall<T>& call, int count, T* y,
              Stream stream = kMainStream);
/// Also for int and unsigned int.
template <typename T>
void SetOnGpu(T value, int count, T* y);

/// Sets `*flag` to 1 if the two arrays differ, and otherwise leaves it alone.
void FlagDifferenceOnGpu(const uint32_t* a, const uint32_t* b, int64_t count, int* flag);

struct Distribution {
  enum class Kind {
    kUniform,    ///< Between `a` and `b`.
    kGaussian,   ///< Of mean `a` and deviation `b`.
    kBernoulli,  ///< 1 with probability `a`.
    kBits,       ///< Any 32 bits.
  };
  Kind kind;
  double a = 0, b = 0;
};

/// Also for int and unsigned int.
template <typename T>
void DrawOnGpu(const Distribution& distribution, uint64_t key, int count, T* y);

}  // namespace caffe::core::reference
