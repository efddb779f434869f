// The scalar functions that expressions are made of. Every back end expands the one list below.
#pragma once

#include <cmath>
#include <cstdint>

#include "caffe/base/host_device.hpp"

// X(name, number of arguments, value). The value is C++ in the arguments a, b and c of type T, and
// `Math` has the functions whose fastest form depends on the device. A comparison gives 1 or 0.
// clang-format off
#define CAFFE_PRIMITIVES(X)              \
  X(Add, 2, a + b)                       \
  X(Subtract, 2, a - b)                  \
  X(Multiply, 2, a * b)                  \
  X(Divide, 2, Math::Divide(a, b))       \
  X(Negate, 1, -a)                       \
  X(Abs, 1, fabs(a))                     \
  X(Sqrt, 1, sqrt(a))                    \
  X(Exp, 1, Math::Exp(a))                \
  X(Expm1, 1, Math::Expm1(a))            \
  X(Log, 1, log(a))                      \
  X(Log1p, 1, log1p(a))                  \
  X(Pow, 2, pow(a, b))                   \
  X(Tanh, 1, Math::Tanh(a))              \
  X(Sigmoid, 1, Math::Divide(T(1), T(1) + Math::Exp(-a))) \
  X(Erf, 1, Math::Erf(a))                 \
  X(Sin, 1, sin(a))                      \
  X(Cos, 1, cos(a))                      \
  X(Round, 1, rint(a))                   \
  X(Less, 2, T(a < b))                   \
  X(LessEqual, 2, T(a <= b))             \
  X(Equal, 2, T(a == b))                 \
  X(Select, 3, a != T(0) ? b : c)
// clang-format on

namespace caffe::core {

enum class Primitive : uint8_t {
  kOperand,
  kConstant,
  /// The first argument's value. Its gradient goes to the second alone, times the third.
  kWithDerivative,
#define CAFFE_ENUMERATE(name, arity, value) k##name,
  CAFFE_PRIMITIVES(CAFFE_ENUMERATE)
#undef CAFFE_ENUMERATE
};

struct StandardMath {
  // clang-format off
  template <typename T> CAFFE_HOST_DEVICE static T Divide(T a, T b) { return a / b; }
  template <typename T> CAFFE_HOST_DEVICE static T Exp(T a) { return std::exp(a); }
  template <typename T> CAFFE_HOST_DEVICE static T Expm1(T a) { return std::expm1(a); }
  template <typename T> CAFFE_HOST_DEVICE static T Tanh(T a) { return std::tanh(a); }
  template <typename T> CAFFE_HOST_DEVICE static T Erf(T a) { return std::erf(a); }
  // clang-format on
};

/// The value of a primitive of CAFFE_PRIMITIVES. It ignores the arguments that it does not take.
template <typename T, typename Math = StandardMath>
CAFFE_HOST_DEVICE inline T Evaluate(Primitive primitive, T a, T b, T c) {
  using std::cos, std::fabs, std::log, std::log1p, std::pow, std::rint, std::sin, std::sqrt;
  switch (primitive) {
#define CAFFE_EVALUATE(name, arity, value) \
  case Primitive::k##name:                 \
    return value;
    CAFFE_PRIMITIVES(CAFFE_EVALUATE)
#undef CAFFE_EVALUATE
    default:
      return a;
  }
}

}  // namespace caffe::core
