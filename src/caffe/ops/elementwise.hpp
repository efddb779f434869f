// Ops whose result at a position depends only on their inputs at that position. The math stands
// here once; each back end has one driver that loops over it, widening half types to float.
//
// An elementwise op has `kArity` inputs of one shape, one output, and `T Apply(const T* x)`.
// Its output may be the memory of one of its inputs.
#pragma once

#include <cmath>

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// What a unary function's gradient is computed from.
enum class Saved { kInput, kOutput };

/// saved, dy -> dx
template <typename F>
struct UnaryGrad {
  static constexpr std::string_view kName = F::kName;
  static constexpr std::string_view kNameSuffix = "Grad";
  static constexpr int kArity = 2;
  F f;

  template <typename T>
  CAFFE_HOST_DEVICE T Apply(const T* x) const {
    return f.Backward(x[0], x[1]);
  }
};

/// x -> y, for a function F with `Forward(x)`, `Backward(saved, dy)` and `kSaved`.
template <typename F>
struct Unary {
  static constexpr std::string_view kName = F::kName;
  static constexpr int kArity = 1;
  F f;

  template <typename T>
  CAFFE_HOST_DEVICE T Apply(const T* x) const {
    return f.Forward(x[0]);
  }
  void Differentiate(Tape& tape) const {
    const ValueId saved = F::kSaved == Saved::kInput ? tape.in(0) : tape.out();
    tape.Emit(UnaryGrad<F>{f}, {saved, tape.dy()}, {0});
  }
};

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
struct Relu {
  static constexpr std::string_view kName = "ReLU";
  static constexpr Saved kSaved = Saved::kOutput;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return Rectify(x); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T y, T dy) const { return y > 0 ? dy : T(0); }
};

struct LeakyRelu {
  static constexpr std::string_view kName = "LeakyReLU";
  static constexpr Saved kSaved = Saved::kInput;
  float slope;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return x > 0 ? x : x * slope; }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T x, T dy) const { return x > 0 ? dy : dy * slope; }
};

struct Sigmoid {
  static constexpr std::string_view kName = "Sigmoid";
  static constexpr Saved kSaved = Saved::kOutput;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return Logistic(x); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T y, T dy) const { return dy * y * (1 - y); }
};

struct Tanh {
  static constexpr std::string_view kName = "TanH";
  static constexpr Saved kSaved = Saved::kOutput;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return std::tanh(x); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T y, T dy) const { return dy * (1 - y * y); }
};

struct Abs {
  static constexpr std::string_view kName = "Abs";
  static constexpr Saved kSaved = Saved::kInput;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return std::abs(x); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T x, T dy) const { return dy * T((x > 0) - (x < 0)); }
};

/// log(1 + e^x)
struct Softplus {
  static constexpr std::string_view kName = "Softplus";
  static constexpr Saved kSaved = Saved::kInput;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return Rectify(x) + std::log1p(std::exp(-std::abs(x))); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T x, T dy) const { return dy * Logistic(x); }
};

struct Elu {
  static constexpr std::string_view kName = "ELU";
  static constexpr Saved kSaved = Saved::kInput;
  float alpha;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return x > 0 ? x : alpha * std::expm1(x); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T x, T dy) const { return x > 0 ? dy : dy * alpha * std::exp(x); }
};

/// e^(rate * x + offset)
struct Exp {
  static constexpr std::string_view kName = "Exp";
  static constexpr Saved kSaved = Saved::kOutput;
  double rate, offset;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return std::exp(T(rate) * x + T(offset)); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T y, T dy) const { return dy * y * T(rate); }
};

/// gain * ln(scale * x + shift)
struct Log {
  static constexpr std::string_view kName = "Log";
  static constexpr Saved kSaved = Saved::kInput;
  double gain, scale, shift;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return T(gain) * std::log(T(scale) * x + T(shift)); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T x, T dy) const { return dy * T(gain * scale) / (T(scale) * x + T(shift)); }
};

/// (scale * x + shift) ^ power
struct Power {
  static constexpr std::string_view kName = "Power";
  static constexpr Saved kSaved = Saved::kInput;
  double power, scale, shift;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return std::pow(T(scale) * x + T(shift), T(power)); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T x, T dy) const {
    return power * scale == 0 ? T(0) : dy * T(power * scale) * std::pow(T(scale) * x + T(shift), T(power - 1));
  }
};

struct Clip {
  static constexpr std::string_view kName = "Clip";
  static constexpr Saved kSaved = Saved::kInput;
  float low, high;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return x < low ? T(low) : x > high ? T(high) : x; }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T x, T dy) const { return x >= low && x <= high ? dy : T(0); }
};

/// x * sigmoid(beta * x)
struct Swish {
  static constexpr std::string_view kName = "Swish";
  static constexpr Saved kSaved = Saved::kInput;
  float beta;
  template <typename T> CAFFE_HOST_DEVICE T Forward(T x) const { return x * Logistic(beta * x); }
  template <typename T> CAFFE_HOST_DEVICE T Backward(T x, T dy) const {
    const T gate = Logistic(beta * x);
    return dy * gate * (1 + beta * x * (1 - gate));
  }
};

/// x -> 1 where x is above `level`, and 0 elsewhere. It has no gradient.
struct Threshold {
  static constexpr std::string_view kName = "Threshold";
  static constexpr int kArity = 1;
  float level;
  template <typename T> CAFFE_HOST_DEVICE T Apply(const T* x) const { return T(x[0] > level); }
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

struct Product {
  static constexpr std::string_view kName = "Product";
  static constexpr int kArity = 2;
  template <typename T> CAFFE_HOST_DEVICE T Apply(const T* x) const { return x[0] * x[1]; }
  void Differentiate(Tape& tape) const;
};

/// a, b -> the larger. A tie goes to b.
struct Maximum {
  static constexpr std::string_view kName = "Maximum";
  static constexpr int kArity = 2;
  template <typename T> CAFFE_HOST_DEVICE T Apply(const T* x) const { return x[0] > x[1] ? x[0] : x[1]; }
  void Differentiate(Tape& tape) const;
};

/// a, b, dy -> the gradient of a if `of_first`, and otherwise of b.
struct MaximumGrad {
  static constexpr std::string_view kName = "MaximumGrad";
  static constexpr int kArity = 3;
  bool of_first;
  template <typename T> CAFFE_HOST_DEVICE T Apply(const T* x) const { return (x[0] > x[1]) == of_first ? x[2] : T(0); }
};
// clang-format on

template <typename... Ops>
struct OpList {};

template <typename... Fs>
using WithGradients = OpList<Unary<Fs>..., UnaryGrad<Fs>...>;

/// Back ends register their driver for every op of these two lists.
using UnaryOps =
    WithGradients<Relu, LeakyRelu, Sigmoid, Tanh, Abs, Softplus, Elu, Exp, Log, Power, Clip, Swish>;
using ArithmeticOps =
    OpList<Threshold, Linear, WeightedSum, SumOf<3>, SumOf<4>, Product, Maximum, MaximumGrad>;

}  // namespace caffe::core
