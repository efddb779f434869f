#include "caffe/ops/product/mat_mul.hpp"

#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {

template <typename T>
void RunMatMul(const MatMul& op, const Signature&, const Launch& launch) {
  const T *all_a = launch.in<T>(MatMul::kA), *all_b = launch.in<T>(MatMul::kB);
  T* y = launch.out<T>();
  const int64_t a_step = op.transpose_a ? op.rows : 1, b_step = op.transpose_b ? 1 : op.columns;
  ForEach(launch, op.batch * op.rows * op.columns, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t column = i % op.columns, row = i / op.columns % op.rows;
    const int64_t pair = i / op.columns / op.rows;
    const T* a = all_a + pair * op.rows * op.depth + row * (op.transpose_a ? 1 : op.depth);
    const T* b = all_b + pair * op.depth * op.columns + column * (op.transpose_b ? op.depth : 1);
    T sum = 0;
    for (int64_t k = 0; k < op.depth; ++k) sum += a[k * a_step] * b[k * b_step];
    y[i] = sum;
  });
}

[[maybe_unused]] static const bool kMatMulKernel =
    Register<MatMul>(RunMatMul<float>, RunMatMul<double>);

}  // namespace caffe::core::reference
