#pragma once

#include <algorithm>
#include <numeric>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/base/host_device.hpp"

namespace caffe::core::cpu {

/// The sum of `term(i)` over [begin, end). GCC does not vectorise an `omp simd` reduction of floats
/// into a double.
template <typename Term>
double SumInDouble(const Term term, int64_t begin, int64_t end) {
  constexpr int64_t kChains = 16;
  double sum = 0;
  if (end - begin >= 2 * kChains) {
    double chains[kChains] = {};
    for (; begin + kChains <= end; begin += kChains) {
#pragma omp simd
      for (int64_t i = 0; i < kChains; ++i) chains[i] += term(begin + i);
    }
    sum = std::reduce(chains, chains + kChains);
  }
  for (; begin < end; ++begin) sum += term(begin);
  return sum;
}

/// Sums in double over the rows of a matrix. Rows are cut into pieces whatever the number of
/// threads, so the sums do not depend on it.
class RowSums {
 public:
  RowSums(int64_t rows, int64_t length)
      : rows_(rows), length_(length), pieces_(CeilDiv(length, kPiece)) {}

  size_t workspace_bytes() const { return rows_ * pieces_ * sizeof(double); }

  /// Calls `store(row, sum)` with the sum of `term(i)` over the indices of each row's elements.
  template <typename Term, typename Store>
  void Run(void* workspace, const Term term, const Store& store) const {
    auto* sums = static_cast<double*>(workspace);
    ParallelFor(rows_ * pieces_, rows_ * length_, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        const int64_t within = piece % pieces_ * kPiece, first = piece / pieces_ * length_ + within;
        const int64_t stop = first + std::min(kPiece, length_ - within);
        sums[piece] = SumInDouble(term, first, stop);
      }
    });
    for (int64_t row = 0; row < rows_; ++row, sums += pieces_)
      store(row, std::reduce(sums, sums + pieces_));
  }

 private:
  static constexpr int64_t kPiece = 16384;

  int64_t rows_, length_, pieces_;
};

}  // namespace caffe::core::cpu
