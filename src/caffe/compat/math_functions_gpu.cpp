#include "caffe/backend/reference/arrays.hpp"
#include "caffe/compat/math_support.hpp"

#ifndef CPU_ONLY

namespace caffe {

static cublasOperation_t ForCublas(CBLAS_TRANSPOSE op) {
  return op == CblasNoTrans ? CUBLAS_OP_N : CUBLAS_OP_T;
}

// cuBLAS reads a row-major matrix as its transpose, so it is asked for c' = op(b)' * op(a)'.
template <typename Dtype>
void caffe_gpu_gemm(CBLAS_TRANSPOSE op_a, CBLAS_TRANSPOSE op_b, int m, int n, int k, Dtype alpha,
                    const Dtype* a, const Dtype* b, Dtype beta, Dtype* c) {
  const auto gemm = core::ForType<Dtype>(cublasSgemm, cublasDgemm);
  CUBLAS_CHECK(gemm(Caffe::cublas_handle(), ForCublas(op_b), ForCublas(op_a), n, m, k, &alpha, b,
                    core::RowPitch(op_b, k, n), a, core::RowPitch(op_a, m, k), &beta, c,
                    std::max(n, 1)));
}

template <typename Dtype>
void caffe_gpu_gemv(CBLAS_TRANSPOSE op_a, int m, int n, Dtype alpha, const Dtype* a, const Dtype* x,
                    Dtype beta, Dtype* y) {
  const auto gemv = core::ForType<Dtype>(cublasSgemv, cublasDgemv);
  const cublasOperation_t opposite = op_a == CblasNoTrans ? CUBLAS_OP_T : CUBLAS_OP_N;
  CUBLAS_CHECK(
      gemv(Caffe::cublas_handle(), opposite, n, m, &alpha, a, std::max(n, 1), x, 1, &beta, y, 1));
}

template <typename Dtype>
void caffe_gpu_dot(int n, const Dtype* x, const Dtype* y, Dtype* result) {
  const auto dot = core::ForType<Dtype>(cublasSdot, cublasDdot);
  CUBLAS_CHECK(dot(Caffe::cublas_handle(), n, x, 1, y, 1, result));
}

template <typename Dtype>
void caffe_gpu_asum(int n, const Dtype* x, Dtype* result) {
  const auto asum = core::ForType<Dtype>(cublasSasum, cublasDasum);
  CUBLAS_CHECK(asum(Caffe::cublas_handle(), n, x, 1, result));
}

template <typename Dtype>
void caffe_gpu_axpy(int n, Dtype alpha, const Dtype* x, Dtype* y) {
  const auto axpy = core::ForType<Dtype>(cublasSaxpy, cublasDaxpy);
  CUBLAS_CHECK(axpy(Caffe::cublas_handle(), n, &alpha, x, 1, y, 1));
}

template <core::ArrayFunction kFunction, typename Dtype>
static void MapGpuArray(const core::ArrayCall<Dtype>& call, int n, Dtype* y,
                        core::Stream stream = core::kMainStream) {
  core::reference::MapOnGpu(kFunction, call, n, y, stream);
}

template <typename Dtype>
void caffe_gpu_axpby(int n, Dtype alpha, const Dtype* x, Dtype beta, Dtype* y) {
  MapGpuArray<core::ArrayFunction::kBlend, Dtype>({x, y, alpha, beta}, n, y);
}

template <typename Dtype>
void caffe_gpu_scale(int n, Dtype alpha, const Dtype* x, Dtype* y) {
  MapGpuArray<core::ArrayFunction::kScale, Dtype>({.a = x, .alpha = alpha}, n, y);
}

template <typename Dtype>
void caffe_gpu_scal(int n, Dtype alpha, Dtype* x, cudaStream_t stream) {
  MapGpuArray<core::ArrayFunction::kScale, Dtype>({.a = x, .alpha = alpha}, n, x, stream);
}

template <typename Dtype>
void caffe_gpu_scal(int n, Dtype alpha, Dtype* x) {
  caffe_gpu_scale(n, alpha, x, x);
}

template <typename Dtype>
void caffe_gpu_add_scalar(int n, Dtype alpha, Dtype* x) {
  MapGpuArray<core::ArrayFunction::kShift, Dtype>({.a = x, .alpha = alpha}, n, x);
}

template <typename Dtype>
void caffe_gpu_powx(int n, const Dtype* x, Dtype power, Dtype* y) {
  MapGpuArray<core::ArrayFunction::kPower, Dtype>({.a = x, .alpha = power}, n, y);
}

CAFFE_DEFINE_BINARY(caffe_gpu_add, MapGpuArray, kAdd);
CAFFE_DEFINE_BINARY(caffe_gpu_sub, MapGpuArray, kSubtract);
CAFFE_DEFINE_BINARY(caffe_gpu_mul, MapGpuArray, kMultiply);
CAFFE_DEFINE_BINARY(caffe_gpu_div, MapGpuArray, kDivide);
CAFFE_DEFINE_UNARY(caffe_gpu_sqrt, MapGpuArray, kRoot);
CAFFE_DEFINE_UNARY(caffe_gpu_exp, MapGpuArray, kExp);
CAFFE_DEFINE_UNARY(caffe_gpu_log, MapGpuArray, kLog);
CAFFE_DEFINE_UNARY(caffe_gpu_abs, MapGpuArray, kAbs);
CAFFE_DEFINE_UNARY(caffe_gpu_fabs, MapGpuArray, kAbs);
CAFFE_DEFINE_UNARY(caffe_gpu_sign, MapGpuArray, kSign);
CAFFE_DEFINE_UNARY(caffe_gpu_sgnbit, MapGpuArray, kSignBit);

template <typename Dtype>
void caffe_gpu_set(int n, Dtype value, Dtype* x) {
  core::reference::SetOnGpu(value, n, x);
}

void caffe_gpu_memset(size_t bytes, int value, void* x) {
  if (bytes > 0) CUDA_CHECK(cudaMemset(x, value, bytes));
}

void caffe_gpu_memcpy(size_t bytes, const void* from, void* to) {
  if (bytes > 0 && from != to) CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

// These use the counter-based generator, since cuRAND's cannot draw an odd number of normal values.
using DistributionKind = core::reference::Distribution::Kind;

void caffe_gpu_rng_uniform(int n, unsigned int* y) {
  core::reference::DrawOnGpu({DistributionKind::kBits}, Caffe::random_key(), n, y);
}

template <typename Dtype>
void caffe_gpu_rng_uniform(int n, Dtype low, Dtype high, Dtype* y) {
  core::RequireRange(low, high);
  core::reference::DrawOnGpu({DistributionKind::kUniform, low, high}, Caffe::random_key(), n, y);
}

template <typename Dtype>
void caffe_gpu_rng_gaussian(int n, Dtype mean, Dtype deviation, Dtype* y) {
  core::RequireDeviation(deviation);
  core::reference::DrawOnGpu({DistributionKind::kGaussian, mean, deviation}, Caffe::random_key(), n,
                             y);
}

template <typename Dtype>
void caffe_gpu_rng_bernoulli(int n, Dtype p, int* y) {
  core::RequireProbability(p);
  core::reference::DrawOnGpu({DistributionKind::kBernoulli, p}, Caffe::random_key(), n, y);
}

CAFFE_INSTANTIATE_REALS(caffe_gpu_gemm);
CAFFE_INSTANTIATE_REALS(caffe_gpu_gemv);
CAFFE_INSTANTIATE_REALS(caffe_gpu_dot);
CAFFE_INSTANTIATE_REALS(caffe_gpu_asum);
CAFFE_INSTANTIATE_REALS(caffe_gpu_axpy);
CAFFE_INSTANTIATE_REALS(caffe_gpu_axpby);
CAFFE_INSTANTIATE_REALS(caffe_gpu_scale);
CAFFE_INSTANTIATE_REALS(caffe_gpu_add_scalar);
CAFFE_INSTANTIATE_REALS(caffe_gpu_powx);
CAFFE_INSTANTIATE_REALS(caffe_gpu_set);
CAFFE_INSTANTIATE_REALS(caffe_gpu_rng_gaussian);
CAFFE_INSTANTIATE_REALS(caffe_gpu_rng_bernoulli);
CAFFE_INSTANTIATE_FOR(caffe_gpu_set, int, unsigned int);
template void caffe_gpu_rng_uniform(int, float, float, float*);
template void caffe_gpu_rng_uniform(int, double, double, double*);
template void caffe_gpu_scal(int, float, float*);
template void caffe_gpu_scal(int, double, double*);
template void caffe_gpu_scal(int, float, float*, cudaStream_t);
template void caffe_gpu_scal(int, double, double*, cudaStream_t);

}  // namespace caffe

#endif  // CPU_ONLY
