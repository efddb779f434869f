// The elementwise functions of util/math_functions.hpp, for both devices.
#pragma once

#include <cmath>

#include "caffe/base/host_device.hpp"

namespace caffe::core {

enum class ArrayFunction {
  kScale,
  kShift,
  kBlend,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPower,
  kRoot,
  kExp,
  kLog,
  kAbs,
  kSign,
  kSignBit,
};

/// y[i] = function(a[i], b[i]), for up to two arrays and two numbers.
template <typename T>
struct ArrayCall {
  const T* a;
  const T* b = nullptr;
  T alpha = 0, beta = 0;

  CAFFE_HOST_DEVICE T operator()(ArrayFunction function, int64_t i) const {
    switch (function) {  // clang-format off
      case ArrayFunction::kScale: return alpha * a[i];
      case ArrayFunction::kShift: return alpha + a[i];
      // As in BLAS, a factor of 0 lets b be uninitialised.
      case ArrayFunction::kBlend: return beta == 0 ? alpha * a[i] : alpha * a[i] + beta * b[i];
      case ArrayFunction::kAdd: return a[i] + b[i];
      case ArrayFunction::kSubtract: return a[i] - b[i];
      case ArrayFunction::kMultiply: return a[i] * b[i];
      case ArrayFunction::kDivide: return a[i] / b[i];
      case ArrayFunction::kPower: return std::pow(a[i], alpha);
      case ArrayFunction::kRoot: return std::sqrt(a[i]);
      case ArrayFunction::kExp: return std::exp(a[i]);
      case ArrayFunction::kLog: return std::log(a[i]);
      case ArrayFunction::kAbs: return std::abs(a[i]);
      case ArrayFunction::kSign: return T((a[i] > 0) - (a[i] < 0));
      case ArrayFunction::kSignBit: return std::signbit(a[i]) ? 1 : 0;
    }  // clang-format on
    return 0;
  }
};

}  // namespace caffe::core
