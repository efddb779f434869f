// Reduce. Rows are cut into pieces whatever the number of threads, so the sums do not depend on it.
#include "caffe/ops/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {
namespace {

constexpr int64_t kReducedPiece = 16384;

double SumOfPiece(Reduce::Term term, const float* x, int64_t count) {
  const auto sum_of = [=](const auto& function) {
    double sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
    for (int64_t i = 0; i < count; ++i) sum += function(x[i]);
    return sum;
  };
  if (term == Reduce::Term::kSquare) return sum_of([](float value) { return value * value; });
  if (term == Reduce::Term::kAbsolute) return sum_of([](float value) { return std::fabs(value); });
  return sum_of([](float value) { return value; });
}

// Where a row is one image or all of them, the order within it is free, and padding adds 0.
bool ChooseReduce(const Reduce& op, const Target&, Signature& signature) {
  const bool any_order = op.rows == 1 || op.rows == signature.in[0].shape.batch();
  SetBlock(signature.in, {0}, any_order ? LeadingBlock(signature.in) : 1);
  SetBlock(signature.out, {0}, 1);
  return op.rows * op.length > 0;
}

Kernel MakeReduce(const Reduce& op, const Target&, const Signature& signature) {
  const int64_t length = signature.in[0].stored_count() / op.rows;
  const int64_t pieces = CeilDiv(length, kReducedPiece);
  const auto run = [=](const Launch& launch) {
    auto* sums = static_cast<double*>(launch.workspace);
    ParallelFor(op.rows * pieces, op.rows * length, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % pieces * kReducedPiece;
        sums[i] = SumOfPiece(op.term, launch.in<float>(0) + i / pieces * length + first,
                             std::min(kReducedPiece, length - first));
      }
    });
    for (int64_t row = 0; row < op.rows; ++row, sums += pieces)
      launch.out<float>()[row] = static_cast<float>(op.factor * std::reduce(sums, sums + pieces));
  };
  return {run, op.rows * pieces * sizeof(double), IsaName()};
}

const bool kReduceProvided = Provide<Reduce>(Backend::kCpu, ChooseReduce, MakeReduce);

}  // namespace
}  // namespace caffe::core::cpu
