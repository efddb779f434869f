// What the generated code of regions is built on.
#pragma once

#include "caffe/backend/cuda/convolution/epilogue.cuh"

namespace caffe::core::cuda {

struct RegionArguments {
  static constexpr int kMostInputs = 32, kMostOutputs = 16, kMostConstants = 96;
  const void* inputs[kMostInputs];
  void* outputs[kMostOutputs];
  float constants[kMostConstants];
  /// As the ColumnTiling has them; a product's region has only the channels.
  int channels, across;
  Divisor domain_channels, domain_pixels;
  /// For operands that are channel views, as Pitched has them.
  int input_gaps[kMostInputs], output_gaps[kMostOutputs];
};

/// Finds an element of the result among the pixels of a StridedAddend.
struct AddendStrides {
  /// -1 where the addend is zero.
  __device__ int Offset(int offset) const {
    const int channel = channels.DivMod(offset);
    int x = width.DivMod(offset), y = height.DivMod(offset);
    if (column_stride.DivMod(x) + row_stride.DivMod(y) != 0 || x >= columns || y >= rows) return -1;
    return ((offset * rows + y) * columns + x) * channels.value() + channel;
  }

  Divisor channels, height, width, row_stride, column_stride;
  int rows, columns;
};

/// The base of a region that is a product's epilogue. Its tensors come as the addend and partner.
template <typename T, bool kForward>
struct RegionFinisher : Finisher<T, kForward> {
  RegionArguments arguments;
  AddendStrides strides;
};

template <typename T, bool kForward>
struct StridedAddendFinisher : RegionFinisher<T, kForward> {
  template <int V>
  __device__ FinisherRow<T, V> Read(int offset) const {
    FinisherRow<T, V> row = WithoutAddend().template Read<V>(offset);
    const int at = this->strides.Offset(offset);
    row.addend = LoadIf<V>(at >= 0, this->addend + at);
    return row;
  }
  __device__ void Prefetch(int offset) const {
    WithoutAddend().Prefetch(offset);
    if (const int at = this->strides.Offset(offset); at >= 0) cuda::Prefetch(this->addend + at);
  }

 private:
  __device__ Finisher<T, kForward> WithoutAddend() const {
    Finisher<T, kForward> plain = *this;
    plain.addend = nullptr;
    return plain;
  }
};

/// Stands in for the region before a product, where there is none.
struct NoPrologue {
  struct State {};
  RegionArguments arguments;
};

#ifdef __CUDACC_RTC__
// The kinds of `Math` for ops/expression/primitives.hpp.

struct ExactMath {
  __device__ static float Divide(float a, float b) { return a / b; }
  __device__ static float Exp(float a) { return expf(a); }
  __device__ static float Expm1(float a) { return expm1f(a); }
  __device__ static float Tanh(float a) { return tanhf(a); }
  __device__ static float Erf(float a) { return erff(a); }
};

/// For tensors in half precision, whose rounding is far larger than these functions' errors.
struct FastMath : ExactMath {
  __device__ static float Divide(float a, float b) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
    return a * b;
  }
  __device__ static float Exp(float a) {
    float power = a * 1.44269504F;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
  }
  /// Within 1e-6, by a minimax fit to the logarithm of the complement.
  __device__ static float Erf(float a) {
    const float x = fabsf(a);
    float rest =
        x * fmaf(x, fmaf(x, fmaf(x, fmaf(x, -0.00294952F, 0.02960817F), -0.1486852F), -0.91850192F),
                 -1.6278897F);
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(rest));
    return copysignf(1 - rest, a);
  }
};

/// For values that are about to be rounded to 8 bits.
struct CoarseMath : FastMath {
  __device__ static float Tanh(float a) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(a));
    return a;
  }
};

/// What a value will be once it has been stored as a T.
template <typename T>
__device__ float Rounded(float value) {
  return static_cast<float>(static_cast<T>(value));
}
#endif

}  // namespace caffe::core::cuda
