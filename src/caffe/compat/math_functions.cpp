#include "caffe/util/math_functions.hpp"

#include <limits>

#include "caffe/compat/math_support.hpp"
#include "caffe/ops/array_math.hpp"
#include "caffe/util/rng.hpp"

namespace caffe {

template <typename Dtype>
void caffe_cpu_gemm(CBLAS_TRANSPOSE op_a, CBLAS_TRANSPOSE op_b, int m, int n, int k, Dtype alpha,
                    const Dtype* a, const Dtype* b, Dtype beta, Dtype* c) {
  const auto gemm = core::ForType<Dtype>(cblas_sgemm, cblas_dgemm);
  gemm(CblasRowMajor, op_a, op_b, m, n, k, alpha, a, core::RowPitch(op_a, m, k), b,
       core::RowPitch(op_b, k, n), beta, c, std::max(n, 1));
}

template <typename Dtype>
void caffe_cpu_gemv(CBLAS_TRANSPOSE op_a, int m, int n, Dtype alpha, const Dtype* a, const Dtype* x,
                    Dtype beta, Dtype* y) {
  const auto gemv = core::ForType<Dtype>(cblas_sgemv, cblas_dgemv);
  gemv(CblasRowMajor, op_a, m, n, alpha, a, std::max(n, 1), x, 1, beta, y, 1);
}

/// Adds up `sum(first, count)` over short runs of `n` terms. A BLAS may use a single fp32
/// accumulator, which loses digits in a long sum.
template <typename Dtype, typename Sum>
static Dtype SumInRuns(int n, Sum sum) {
  constexpr int kRun = 2048;
  double total = 0;
  for (int64_t first = 0; first < n; first += kRun)
    total += sum(first, static_cast<int>(std::min<int64_t>(kRun, n - first)));
  return static_cast<Dtype>(total);
}

template <typename Dtype>
Dtype caffe_cpu_strided_dot(int n, const Dtype* x, int x_step, const Dtype* y, int y_step) {
  return SumInRuns<Dtype>(n, [&](int64_t first, int count) {
    // With a negative step, a BLAS starts at the far end of the array.
    const auto offset = [&](int step) {
      return step >= 0 ? first * step : (first + count - n) * step;
    };
    return core::ForType<Dtype>(cblas_sdot, cblas_ddot)(count, x + offset(x_step), x_step,
                                                        y + offset(y_step), y_step);
  });
}

template <typename Dtype>
Dtype caffe_cpu_dot(int n, const Dtype* x, const Dtype* y) {
  return caffe_cpu_strided_dot(n, x, 1, y, 1);
}

template <typename Dtype>
Dtype caffe_cpu_asum(int n, const Dtype* x) {
  return SumInRuns<Dtype>(n, [&](int64_t first, int count) {
    return core::ForType<Dtype>(cblas_sasum, cblas_dasum)(count, x + first, 1);
  });
}

template <typename Dtype>
void caffe_axpy(int n, Dtype alpha, const Dtype* x, Dtype* y) {
  core::ForType<Dtype>(cblas_saxpy, cblas_daxpy)(n, alpha, x, 1, y, 1);
}

template <core::ArrayFunction kFunction, typename Dtype>
static void MapHostArray(const core::ArrayCall<Dtype> call, int n, Dtype* y) {
#pragma omp simd
  for (int i = 0; i < n; ++i) y[i] = call(kFunction, i);
}

template <typename Dtype>
void caffe_cpu_axpby(int n, Dtype alpha, const Dtype* x, Dtype beta, Dtype* y) {
  if (beta == 0) return caffe_cpu_scale(n, alpha, x, y);
  MapHostArray<core::ArrayFunction::kBlend, Dtype>({x, y, alpha, beta}, n, y);
}

template <typename Dtype>
void caffe_cpu_scale(int n, Dtype alpha, const Dtype* x, Dtype* y) {
  MapHostArray<core::ArrayFunction::kScale, Dtype>({.a = x, .alpha = alpha}, n, y);
}

template <typename Dtype>
void caffe_scal(int n, Dtype alpha, Dtype* x) {
  core::ForType<Dtype>(cblas_sscal, cblas_dscal)(n, alpha, x, 1);
}

template <typename Dtype>
void caffe_add_scalar(int n, Dtype alpha, Dtype* x) {
  MapHostArray<core::ArrayFunction::kShift, Dtype>({.a = x, .alpha = alpha}, n, x);
}

template <typename Dtype>
void caffe_powx(int n, const Dtype* x, Dtype power, Dtype* y) {
  if (power == 2) return caffe_sqr(n, x, y);
  MapHostArray<core::ArrayFunction::kPower, Dtype>({.a = x, .alpha = power}, n, y);
}

template <typename Dtype>
void caffe_sqr(int n, const Dtype* x, Dtype* y) {
  caffe_mul(n, x, x, y);
}

CAFFE_DEFINE_BINARY(caffe_add, MapHostArray, kAdd);
CAFFE_DEFINE_BINARY(caffe_sub, MapHostArray, kSubtract);
CAFFE_DEFINE_BINARY(caffe_mul, MapHostArray, kMultiply);
CAFFE_DEFINE_BINARY(caffe_div, MapHostArray, kDivide);
CAFFE_DEFINE_UNARY(caffe_sqrt, MapHostArray, kRoot);
CAFFE_DEFINE_UNARY(caffe_exp, MapHostArray, kExp);
CAFFE_DEFINE_UNARY(caffe_log, MapHostArray, kLog);
CAFFE_DEFINE_UNARY(caffe_abs, MapHostArray, kAbs);
CAFFE_DEFINE_UNARY(caffe_cpu_fabs, MapHostArray, kAbs);
CAFFE_DEFINE_UNARY(caffe_cpu_sign, MapHostArray, kSign);
CAFFE_DEFINE_UNARY(caffe_cpu_sgnbit, MapHostArray, kSignBit);

template <typename Dtype>
void caffe_set(int n, Dtype value, Dtype* x) {
  std::fill_n(x, n, value);
}

void caffe_memset(size_t bytes, int value, void* x) {
  if (bytes > 0) std::memset(x, value, bytes);
}

template <typename Dtype>
void caffe_copy(int n, const Dtype* x, Dtype* y) {
  if (n <= 0 || x == y) return;
#ifndef CPU_ONLY
  if (Caffe::mode() == Caffe::GPU) return caffe_gpu_memcpy(n * sizeof(Dtype), x, y);
#endif
  std::memmove(y, x, n * sizeof(Dtype));
}

template <typename Dtype>
Dtype caffe_nextafter(Dtype x) {
  return std::nextafter(x, std::numeric_limits<Dtype>::max());
}

unsigned int caffe_rng_rand() { return static_cast<unsigned int>((*caffe_rng())()); }

template <typename Distribution, typename T>
static void DrawHostArray(Distribution distribution, int n, T* y) {
  rng_t& engine = *caffe_rng();
  std::generate_n(y, n, [&] { return distribution(engine); });
}

template <typename Dtype>
void caffe_rng_uniform(int n, Dtype low, Dtype high, Dtype* y) {
  core::RequireRange(low, high);
  DrawHostArray(std::uniform_real_distribution<double>(low, high), n, y);
}

template <typename Dtype>
void caffe_rng_gaussian(int n, Dtype mean, Dtype deviation, Dtype* y) {
  core::RequireDeviation(deviation);
  DrawHostArray(std::normal_distribution<Dtype>(mean, deviation), n, y);
}

template <typename Dtype>
void caffe_rng_bernoulli(int n, Dtype p, int* y) {
  core::RequireProbability(p);
  DrawHostArray(std::bernoulli_distribution(p), n, y);
}

template <typename Dtype>
void caffe_rng_bernoulli(int n, Dtype p, unsigned int* y) {
  core::RequireProbability(p);
  DrawHostArray(std::bernoulli_distribution(p), n, y);
}

CAFFE_INSTANTIATE_REALS(caffe_cpu_gemm);
CAFFE_INSTANTIATE_REALS(caffe_cpu_gemv);
CAFFE_INSTANTIATE_REALS(caffe_cpu_strided_dot);
CAFFE_INSTANTIATE_REALS(caffe_cpu_dot);
CAFFE_INSTANTIATE_REALS(caffe_cpu_asum);
CAFFE_INSTANTIATE_REALS(caffe_cpu_axpby);
CAFFE_INSTANTIATE_REALS(caffe_cpu_scale);
CAFFE_INSTANTIATE_REALS(caffe_axpy);
CAFFE_INSTANTIATE_REALS(caffe_scal);
CAFFE_INSTANTIATE_REALS(caffe_add_scalar);
CAFFE_INSTANTIATE_REALS(caffe_powx);
CAFFE_INSTANTIATE_REALS(caffe_sqr);
CAFFE_INSTANTIATE_REALS(caffe_set);
CAFFE_INSTANTIATE_REALS(caffe_copy);
CAFFE_INSTANTIATE_REALS(caffe_nextafter);
CAFFE_INSTANTIATE_REALS(caffe_rng_uniform);
CAFFE_INSTANTIATE_REALS(caffe_rng_gaussian);
CAFFE_INSTANTIATE_FOR(caffe_set, int, unsigned int);
CAFFE_INSTANTIATE_FOR(caffe_copy, int, unsigned int);
template void caffe_rng_bernoulli(int, float, int*);
template void caffe_rng_bernoulli(int, double, int*);
template void caffe_rng_bernoulli(int, float, unsigned int*);
template void caffe_rng_bernoulli(int, double, unsigned int*);

}  // namespace caffe
