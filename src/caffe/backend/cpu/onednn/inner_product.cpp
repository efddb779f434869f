// MatMul, and the inner product in its three directions, by oneDNN's sgemm on plain matrices.
// Weights are large and are used once in a pass, so packing them would cost more than it saves.
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <atomic>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/ops/product/mat_mul.hpp"

namespace caffe::core::cpu {
namespace {

// A dense row-major matrix, or the transpose of one.
struct Factor {
  const float* data;
  int64_t rows, columns;  // As multiplied.
  bool transposed = false;

  Factor TransposedIf(bool condition) const {
    return condition ? Factor{data, columns, rows, !transposed} : *this;
  }
  char code() const { return transposed ? 'T' : 'N'; }
  int64_t stride() const { return transposed ? rows : columns; }
};

Factor FactorOf(const Signature& signature, const Launch& launch, int input) {
  const Shape& shape = signature.in[input].shape;
  return {launch.in<float>(input), shape[0], shape.count(1)};
}

/// With a `batch`, further matrices follow each of the three.
void Multiply(const Factor& a, const Factor& b, float* product, int64_t batch = 1) {
  // A product with few rows takes as long as reading its other factor, whatever their number.
  const auto rows = static_cast<double>(batch * std::max<int64_t>(a.rows, 16));
  const int threads = ThreadsForProducts(rows * static_cast<double>(b.rows * b.columns));
  const TeamSize team(threads);
  const FlushDenormals flush;
  std::atomic<dnnl_status_t> status = dnnl_success;
  const auto multiply = [&](int64_t i) {
    const dnnl_status_t own =
        dnnl_sgemm(a.code(), b.code(), a.rows, b.columns, a.columns, 1,
                   a.data + i * a.rows * a.columns, a.stride(), b.data + i * b.rows * b.columns,
                   b.stride(), 0, product + i * a.rows * b.columns, b.columns);
    if (own != dnnl_success) status = own;
  };
  if (batch == 1 || batch < threads) {
    for (int64_t i = 0; i < batch; ++i) multiply(i);
  } else {
#pragma omp parallel for
    for (int64_t i = 0; i < batch; ++i) multiply(i);
  }
  if (status != dnnl_success) {
    throw Error("oneDNN could not multiply a ", a.rows, "x", a.columns, " by a ", b.rows, "x",
                b.columns, " matrix: status ", static_cast<int>(status.load()));
  }
}

void FinishRow(float* y, const float* bias, bool relu, int64_t count) {
  if (bias != nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) y[i] += bias[i];
  }
  if (relu) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) y[i] = Rectify(y[i]);
  }
}

void RunProduct(const InnerProduct& op, const Signature& signature, const Launch& launch) {
  const Factor x = FactorOf(signature, launch, InnerProduct::kX);
  const Factor weights =
      FactorOf(signature, launch, InnerProduct::kWeights).TransposedIf(!op.transposed);
  auto* const y = launch.out<float>();
  Multiply(x, weights, y);

  const auto* const bias = launch.in<float>(InnerProduct::kBias);
  if (bias == nullptr && !op.relu) return;
  const int64_t outputs = weights.columns;
  ParallelFor(x.rows, x.rows * outputs, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      FinishRow(y + row * outputs, bias, op.relu, outputs);
  });
}

void RunProduct(const InnerProductDataGrad& op, const Signature& signature, const Launch& launch) {
  Multiply(FactorOf(signature, launch, InnerProductDataGrad::kDy),
           FactorOf(signature, launch, InnerProductDataGrad::kWeights).TransposedIf(op.transposed),
           launch.out<float>());
}

void RunProduct(const InnerProductWeightGrad& op, const Signature& signature,
                const Launch& launch) {
  const Factor x = FactorOf(signature, launch, InnerProductWeightGrad::kX);
  const Factor dy = FactorOf(signature, launch, InnerProductWeightGrad::kDy);
  Multiply((op.transposed ? x : dy).TransposedIf(true), op.transposed ? dy : x,
           launch.out<float>());
}

void RunProduct(const MatMul& op, const Signature& /*signature*/, const Launch& launch) {
  Multiply({launch.in<float>(MatMul::kA), op.rows, op.depth, op.transpose_a},
           {launch.in<float>(MatMul::kB), op.depth, op.columns, op.transpose_b},
           launch.out<float>(), op.batch);
}

template <typename OpT>
bool ProvideProduct() {
  return Provide<OpT>(
      Backend::kCpu,
      [](const OpT&, const Target&, Signature& signature) {
        for (TensorDesc& desc : signature.in) desc = desc.Plain(DType::kF32);
        signature.out[0] = signature.out[0].Plain(DType::kF32);
        return signature.in[0].shape.count() > 0 && signature.in[1].shape.count() > 0;
      },
      [](const OpT& op, const Target&, const Signature& signature) {
        return Kernel{[=](const Launch& launch) { RunProduct(op, signature, launch); }, 0, "sgemm",
                      "oneDNN"};
      });
}

const bool kProductsProvided = ProvideProduct<MatMul>() && ProvideProduct<InnerProduct>() &&
                               ProvideProduct<InnerProductDataGrad>() &&
                               ProvideProduct<InnerProductWeightGrad>();

}  // namespace
}  // namespace caffe::core::cpu
