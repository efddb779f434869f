// The element-wise ops that the hand-written kernels of products and of Normalize absorb, and that
// Blob's arithmetic runs outside any plan. All other element-wise math is a Region.
//
// Such an op has `kArity` inputs of one shape, one output, and `T Apply(const T* x)`. Each back end
// has one driver that loops over it. Its output may be the memory of one of its inputs.
#pragma once

#include <cmath>

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// max(x, 0), written so that NaN passes through and divergence stays visible.
template <typename T>
CAFFE_HOST_DEVICE T Rectify(T x) {
  return x < 0 ? T(0) : x;
}

template <typename T>
CAFFE_HOST_DEVICE T Logistic(T x) {
  return T(1) / (T(1) + std::exp(-x));
}

// clang-format off
/// y, dy -> dx
struct ReluGrad {
  static constexpr std::string_view kName = "ReLUGrad";
  static constexpr int kArity = 2;
  template <typename T> CAFFE_HOST_DEVICE T Apply(const T* x) const { return x[0] > 0 ? x[1] : T(0); }
};

struct Relu {
  static constexpr std::string_view kName = "ReLU";
  static constexpr int kArity = 1;
  template <typename T> CAFFE_HOST_DEVICE T Apply(const T* x) const { return Rectify(x[0]); }
  void Differentiate(Tape& tape) const { tape.Emit(ReluGrad{}, {tape.out(), tape.dy()}, {0}); }
};

/// x -> scale * x + shift
struct Linear {
  static constexpr std::string_view kName = "Linear";
  static constexpr int kArity = 1;
  double scale, shift = 0;
  template <typename T> CAFFE_HOST_DEVICE T Apply(const T* x) const { return T(scale) * x[0] + T(shift); }
  void Differentiate(Tape& tape) const;
};

/// a, b -> weight_a * a + weight_b * b, rectified if `relu`. Only fusion after gradients sets that.
struct WeightedSum {
  static constexpr std::string_view kName = "Sum";
  static constexpr int kArity = 2;
  float weight_a = 1, weight_b = 1;
  bool relu = false;
  template <typename T> CAFFE_HOST_DEVICE T Apply(const T* x) const {
    const T sum = weight_a * x[0] + weight_b * x[1];
    return relu ? Rectify(sum) : sum;
  }
  bool plain() const { return weight_a == 1 && weight_b == 1 && !relu; }
  void Differentiate(Tape& tape) const;
};

/// Adds the gradients that reach a value from its N readers.
template <int N>
struct SumOf {
  static constexpr std::string_view kName = "SumOf";
  static constexpr int kArity = N;
  template <typename T> CAFFE_HOST_DEVICE T Apply(const T* x) const {
    T sum = x[0];
    for (int i = 1; i < N; ++i) sum += x[i];
    return sum;
  }
};
// clang-format on

template <typename... Ops>
struct OpList {};

/// Back ends register their driver for each of these.
using ElementwiseOps = OpList<Relu, ReluGrad, Linear, WeightedSum, SumOf<3>, SumOf<4>>;

}  // namespace caffe::core
