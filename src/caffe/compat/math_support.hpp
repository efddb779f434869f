// What the CPU and GPU versions of math_functions share.
#pragma once

#include <algorithm>
#include <type_traits>

#include "caffe/util/math_functions.hpp"

namespace caffe::core {

/// The first function for float, and the second for double.
template <typename Dtype, typename OfFloat, typename OfDouble>
auto ForType(OfFloat of_float, OfDouble of_double) {
  if constexpr (std::is_same_v<Dtype, float>) {
    return of_float;
  } else {
    return of_double;
  }
}

/// The distance between the stored rows of a matrix that is rows x columns after `op`.
/// BLAS refuses 0.
inline int RowPitch(CBLAS_TRANSPOSE op, int rows, int columns) {
  return std::max(op == CblasNoTrans ? columns : rows, 1);
}

inline void RequireRange(double low, double high) {
  if (low <= high) return;
  throw Error("cannot draw numbers between ", low, " and ", high);
}

inline void RequireDeviation(double deviation) {
  if (deviation > 0) return;
  throw Error("the deviation is ", deviation, "; it must be positive");
}

inline void RequireProbability(double p) {
  if (p >= 0 && p <= 1) return;
  throw Error("the probability is ", p, "; it must be from 0 to 1");
}

}  // namespace caffe::core

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define CAFFE_INSTANTIATE_FOR(function, First, Second) \
  template decltype(function<First>) function<First>;  \
  template decltype(function<Second>) function<Second>
#define CAFFE_INSTANTIATE_REALS(function) CAFFE_INSTANTIATE_FOR(function, float, double)

/// Define `name` over one array, or two, as a call of `map<function>(operands, n, y)`.
#define CAFFE_DEFINE_UNARY(name, map, function)           \
  template <typename Dtype>                               \
  void name(int n, const Dtype* x, Dtype* y) {            \
    map<core::ArrayFunction::function, Dtype>({x}, n, y); \
  }                                                       \
  CAFFE_INSTANTIATE_REALS(name)
#define CAFFE_DEFINE_BINARY(name, map, function)               \
  template <typename Dtype>                                    \
  void name(int n, const Dtype* a, const Dtype* b, Dtype* y) { \
    map<core::ArrayFunction::function, Dtype>({a, b}, n, y);   \
  }                                                            \
  CAFFE_INSTANTIATE_REALS(name)
// NOLINTEND(bugprone-macro-parentheses)
