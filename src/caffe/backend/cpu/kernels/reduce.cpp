#include "caffe/ops/reduce.hpp"

#include <cmath>

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/row_sums.hpp"

namespace caffe::core::cpu {
namespace {

// Where a row is one image or all of them, the order within it is free, and padding adds 0.
bool ChooseReduce(const Reduce& op, const Target&, Signature& signature) {
  const bool any_order = op.rows == 1 || op.rows == signature.in[0].shape.batch();
  SetBlock(signature.in, {0}, any_order ? LeadingBlock(signature.in) : 1);
  SetBlock(signature.out, {0}, 1);
  return op.rows * op.length > 0;
}

Kernel MakeReduce(const Reduce& op, const Target&, const Signature& signature) {
  const RowSums sums(op.rows, signature.in[0].stored_count() / op.rows);
  const auto run = [op, sums](const Launch& launch) {
    const auto* x = launch.in<float>(0);
    const auto sum = [&](const auto& term) {
      sums.Run(launch.workspace, term, [&](int64_t row, double total) {
        launch.out<float>()[row] = static_cast<float>(op.factor * total);
      });
    };
    if (op.term == Reduce::Term::kPlain) sum([x](int64_t i) { return x[i]; });
    if (op.term == Reduce::Term::kAbsolute) sum([x](int64_t i) { return std::fabs(x[i]); });
    if (op.term == Reduce::Term::kSquare) sum([x](int64_t i) { return x[i] * x[i]; });
  };
  return {run, sums.workspace_bytes(), IsaName()};
}

const bool kReduceProvided = Provide<Reduce>(Backend::kCpu, ChooseReduce, MakeReduce);

}  // namespace
}  // namespace caffe::core::cpu
