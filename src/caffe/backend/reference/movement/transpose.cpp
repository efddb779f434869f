#include "caffe/ops/movement/transpose.hpp"

#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/ops/movement/reverse.hpp"

namespace caffe::core::reference {

/// The result's axes, innermost first, each with its step through the source. Axes of one element
/// are left out, and neighbours that stay together are merged.
struct TransposeWalk {
  explicit TransposeWalk(const Transpose& op) {
    for (int k = op.from.rank() - 1; k >= 0; --k) {
      const auto size = static_cast<int>(op.from[op.order[k]]);
      const auto step = static_cast<int>(op.from.count(op.order[k] + 1));
      if (size == 1) continue;
      if (rank > 0 && step == int64_t{sizes[rank - 1]} * steps[rank - 1]) {
        sizes[rank - 1] *= size;
      } else {
        sizes[rank] = size;
        steps[rank++] = step;
      }
    }
  }

  /// Where a run along the innermost axis starts in the source.
  CAFFE_HOST_DEVICE int Start(int row) const {
    int start = 0;
    for (int k = 1; k < rank; row /= sizes[k++]) start += row % sizes[k] * steps[k];
    return start;
  }

  int rank = 0;
  int sizes[Transpose::kMaxRank] = {1}, steps[Transpose::kMaxRank] = {};
};

template <typename T>
void RunTranspose(const Transpose& op, const Signature&, const Launch& launch) {
  const TransposeWalk walk(op);
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  const int64_t length = walk.sizes[0], step = walk.steps[0];
  ForEachRun(launch, op.from.count() / length, length,
             [=] CAFFE_HOST_DEVICE(int64_t row, int64_t from, int64_t to) {
               const T* source = x + walk.Start(static_cast<int>(row));
               for (int64_t j = from; j < to; ++j) y[row * length + j] = source[j * step];
             });
}

template <typename T>
void RunReverse(const Reverse& op, const Signature& operands, const Launch& launch) {
  const Shape& shape = operands.in[0].shape;
  const int64_t size = shape[op.axis], inner = shape.count(op.axis + 1);
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  ForEachRun(launch, shape.count(0, op.axis + 1), inner,
             [=] CAFFE_HOST_DEVICE(int64_t row, int64_t from, int64_t to) {
               const T* source = x + (row + size - 1 - 2 * (row % size)) * inner;
               for (int64_t j = from; j < to; ++j) y[row * inner + j] = source[j];
             });
}

[[maybe_unused]] static const bool kReorderingKernels[] = {
    Register<Transpose>(RunTranspose<float>, RunTranspose<double>),
    Register<Reverse>(RunReverse<float>, RunReverse<double>),
};

}  // namespace caffe::core::reference
