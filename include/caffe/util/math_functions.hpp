// Arithmetic on raw arrays, for layers of your own. Matrices are dense and row-major, `n` counts
// elements, and `Dtype` is float or double unless a comment says otherwise. The result of an
// elementwise function may be one of its operands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "caffe/common.hpp"

extern "C" {
#include CAFFE_BLAS_HEADER
}

namespace caffe {

/// c (m x n) = alpha * op(a) (m x k) * op(b) (k x n) + beta * c
template <typename Dtype>
void caffe_cpu_gemm(CBLAS_TRANSPOSE op_a, CBLAS_TRANSPOSE op_b, int m, int n, int k, Dtype alpha,
                    const Dtype* a, const Dtype* b, Dtype beta, Dtype* c);
/// y = alpha * op(a) * x + beta * y, where `a` is stored as m x n.
template <typename Dtype>
void caffe_cpu_gemv(CBLAS_TRANSPOSE op_a, int m, int n, Dtype alpha, const Dtype* a, const Dtype* x,
                    Dtype beta, Dtype* y);

// clang-format off
/// y += alpha * x
template <typename Dtype> void caffe_axpy(int n, Dtype alpha, const Dtype* x, Dtype* y);
/// y = alpha * x + beta * y
template <typename Dtype> void caffe_cpu_axpby(int n, Dtype alpha, const Dtype* x, Dtype beta, Dtype* y);
/// y = alpha * x
template <typename Dtype> void caffe_cpu_scale(int n, Dtype alpha, const Dtype* x, Dtype* y);
/// x *= alpha
template <typename Dtype> void caffe_scal(int n, Dtype alpha, Dtype* x);
/// x += alpha
template <typename Dtype> void caffe_add_scalar(int n, Dtype alpha, Dtype* x);
/// x = value. Also for int and unsigned int.
template <typename Dtype> void caffe_set(int n, Dtype value, Dtype* x);
/// y = x. In GPU mode each may be host or GPU memory. Also for int and unsigned int.
template <typename Dtype> void caffe_copy(int n, const Dtype* x, Dtype* y);
void caffe_memset(size_t bytes, int value, void* x);

template <typename Dtype> void caffe_add(int n, const Dtype* a, const Dtype* b, Dtype* y);
template <typename Dtype> void caffe_sub(int n, const Dtype* a, const Dtype* b, Dtype* y);
template <typename Dtype> void caffe_mul(int n, const Dtype* a, const Dtype* b, Dtype* y);
template <typename Dtype> void caffe_div(int n, const Dtype* a, const Dtype* b, Dtype* y);
template <typename Dtype> void caffe_powx(int n, const Dtype* x, Dtype power, Dtype* y);
template <typename Dtype> void caffe_sqr(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_sqrt(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_exp(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_log(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_abs(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_cpu_fabs(int n, const Dtype* x, Dtype* y);
/// y = -1, 0 or 1
template <typename Dtype> void caffe_cpu_sign(int n, const Dtype* x, Dtype* y);
/// y = 1 where the sign bit of x is set, and 0 elsewhere.
template <typename Dtype> void caffe_cpu_sgnbit(int n, const Dtype* x, Dtype* y);

template <typename Dtype> Dtype caffe_cpu_dot(int n, const Dtype* x, const Dtype* y);
template <typename Dtype> Dtype caffe_cpu_strided_dot(int n, const Dtype* x, int x_step, const Dtype* y, int y_step);
/// The sum of absolute values.
template <typename Dtype> Dtype caffe_cpu_asum(int n, const Dtype* x);

/// -1, 0 or 1, for any arithmetic type.
template <typename Dtype> constexpr int8_t caffe_sign(Dtype x) { return x > 0 ? 1 : x < 0 ? -1 : 0; }
/// The least number above `x`.
template <typename Dtype> Dtype caffe_nextafter(Dtype x);

// These draw from the calling thread's engine, and throw Error on an impossible distribution.
unsigned int caffe_rng_rand();
/// Between `low` and `high`, both included.
template <typename Dtype> void caffe_rng_uniform(int n, Dtype low, Dtype high, Dtype* y);
template <typename Dtype> void caffe_rng_gaussian(int n, Dtype mean, Dtype deviation, Dtype* y);
/// 1 with probability `p`, and otherwise 0.
template <typename Dtype> void caffe_rng_bernoulli(int n, Dtype p, int* y);
template <typename Dtype> void caffe_rng_bernoulli(int n, Dtype p, unsigned int* y);
// clang-format on

#ifndef CPU_ONLY

// The same for GPU memory, in the order of the default stream. They throw DeviceError on failure.

template <typename Dtype>
void caffe_gpu_gemm(CBLAS_TRANSPOSE op_a, CBLAS_TRANSPOSE op_b, int m, int n, int k, Dtype alpha,
                    const Dtype* a, const Dtype* b, Dtype beta, Dtype* c);
template <typename Dtype>
void caffe_gpu_gemv(CBLAS_TRANSPOSE op_a, int m, int n, Dtype alpha, const Dtype* a, const Dtype* x,
                    Dtype beta, Dtype* y);

// clang-format off
template <typename Dtype> void caffe_gpu_axpy(int n, Dtype alpha, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_gpu_axpby(int n, Dtype alpha, const Dtype* x, Dtype beta, Dtype* y);
template <typename Dtype> void caffe_gpu_scale(int n, Dtype alpha, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_gpu_scal(int n, Dtype alpha, Dtype* x);
template <typename Dtype> void caffe_gpu_scal(int n, Dtype alpha, Dtype* x, cudaStream_t stream);
template <typename Dtype> void caffe_gpu_add_scalar(int n, Dtype alpha, Dtype* x);
/// Also for int and unsigned int.
template <typename Dtype> void caffe_gpu_set(int n, Dtype value, Dtype* x);
void caffe_gpu_memset(size_t bytes, int value, void* x);
/// Between any two kinds of memory.
void caffe_gpu_memcpy(size_t bytes, const void* from, void* to);

template <typename Dtype> void caffe_gpu_add(int n, const Dtype* a, const Dtype* b, Dtype* y);
template <typename Dtype> void caffe_gpu_sub(int n, const Dtype* a, const Dtype* b, Dtype* y);
template <typename Dtype> void caffe_gpu_mul(int n, const Dtype* a, const Dtype* b, Dtype* y);
template <typename Dtype> void caffe_gpu_div(int n, const Dtype* a, const Dtype* b, Dtype* y);
template <typename Dtype> void caffe_gpu_powx(int n, const Dtype* x, Dtype power, Dtype* y);
template <typename Dtype> void caffe_gpu_sqrt(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_gpu_exp(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_gpu_log(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_gpu_abs(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_gpu_fabs(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_gpu_sign(int n, const Dtype* x, Dtype* y);
template <typename Dtype> void caffe_gpu_sgnbit(int n, const Dtype* x, Dtype* y);

/// These two wait for the GPU: `result` is host memory.
template <typename Dtype> void caffe_gpu_dot(int n, const Dtype* x, const Dtype* y, Dtype* result);
template <typename Dtype> void caffe_gpu_asum(int n, const Dtype* x, Dtype* result);

/// Every value of an unsigned int is equally likely.
void caffe_gpu_rng_uniform(int n, unsigned int* y);
template <typename Dtype> void caffe_gpu_rng_uniform(int n, Dtype low, Dtype high, Dtype* y);
template <typename Dtype> void caffe_gpu_rng_gaussian(int n, Dtype mean, Dtype deviation, Dtype* y);
template <typename Dtype> void caffe_gpu_rng_bernoulli(int n, Dtype p, int* y);
// clang-format on

#endif  // CPU_ONLY

}  // namespace caffe
