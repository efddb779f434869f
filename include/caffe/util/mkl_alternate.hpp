// MKL's names for elementwise arithmetic: `vs` for float, and `vd` for double. Each is a template,
// so that where your BLAS declares the function, its own is the one that is called.
#pragma once

#include "caffe/util/math_functions.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define CAFFE_VECTOR_UNARY(name, T, function) \
  template <typename = void>                  \
  void name(int n, const T* x, T* y) {        \
    ::caffe::function(n, x, y);               \
  }
#define CAFFE_VECTOR_BINARY(name, T, Second, function) \
  template <typename = void>                           \
  void name(int n, const T* a, Second b, T* y) {       \
    ::caffe::function(n, a, b, y);                     \
  }

#define CAFFE_VECTOR_FUNCTIONS(letter, T)                                                        \
  CAFFE_VECTOR_UNARY(v##letter##Sqr, T, caffe_sqr)                                               \
  CAFFE_VECTOR_UNARY(v##letter##Sqrt, T, caffe_sqrt)                                             \
  CAFFE_VECTOR_UNARY(v##letter##Exp, T, caffe_exp)                                               \
  CAFFE_VECTOR_UNARY(v##letter##Ln, T, caffe_log)                                                \
  CAFFE_VECTOR_UNARY(v##letter##Abs, T, caffe_abs)                                               \
  CAFFE_VECTOR_BINARY(v##letter##Powx, T, T, caffe_powx)                                         \
  CAFFE_VECTOR_BINARY(v##letter##Add, T, const T*, caffe_add)                                    \
  CAFFE_VECTOR_BINARY(v##letter##Sub, T, const T*, caffe_sub)                                    \
  CAFFE_VECTOR_BINARY(v##letter##Mul, T, const T*, caffe_mul)                                    \
  CAFFE_VECTOR_BINARY(v##letter##Div, T, const T*, caffe_div)                                    \
  template <typename = void>                                                                     \
  void cblas_##letter##axpby(int n, T alpha, const T* x, int x_step, T beta, T* y, int y_step) { \
    cblas_##letter##scal(n, beta, y, y_step < 0 ? -y_step : y_step);                             \
    cblas_##letter##axpy(n, alpha, x, x_step, y, y_step);                                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

CAFFE_VECTOR_FUNCTIONS(s, float)
CAFFE_VECTOR_FUNCTIONS(d, double)

#undef CAFFE_VECTOR_FUNCTIONS
#undef CAFFE_VECTOR_BINARY
#undef CAFFE_VECTOR_UNARY
