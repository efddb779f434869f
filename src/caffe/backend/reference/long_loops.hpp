// ForEach and SumEach for tensors that are rows of any length.
#pragma once

#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {

template <typename Run>
struct RunOfOne {
  int64_t length;
  Run run;
  CAFFE_HOST_DEVICE void operator()(int64_t i) const {
    run(i / length, i % length, i % length + 1);
  }
};

/// Covers rows x length with calls of `run(row, from, to)`, in any order and in parallel. A GPU
/// thread gets one element; the CPU gets long runs, over which it hoists and vectorises.
template <typename Run>
void ForEachRun(const Launch& launch, int64_t rows, int64_t length, Run run) {
#ifdef __CUDACC__
  if (launch.device == Device::kGpu) {
    return ForEach(launch, rows * length, RunOfOne<Run>{length, run});
  }
#endif
  constexpr int64_t kRun = 4096;
  const int64_t runs = CeilDiv(length, kRun);
#pragma omp parallel for firstprivate(run) if (rows * length >= 4 * kRun)
  for (int64_t i = 0; i < rows * runs; ++i) {
    const int64_t from = i % runs * kRun;
    run(i / runs, from, from + kRun < length ? from + kRun : length);
  }
}

/// How many doubles SumEachLong needs, at the start of the workspace.
inline constexpr int64_t kPartialSums = 512;

/// The Scratch of a kernel that needs no more than that.
template <typename OpT>
int64_t PartialSums(const OpT&, const Signature&) {
  return kPartialSums;
}

/// The workspace that SumEachLong leaves alone.
inline double* AfterPartialSums(const Launch& launch) {
  return static_cast<double*>(launch.workspace) + kPartialSums;
}

template <typename Term>
struct TermOfPart {
  int64_t parts, chunk, terms;
  Term term;
  CAFFE_HOST_DEVICE double operator()(int64_t i, int64_t j) const {
    const int64_t at = i % parts * chunk + j;
    return at < terms ? static_cast<double>(term(i / parts, at)) : 0.0;
  }
};

struct PartialSum {
  double* sums;
  int64_t parts;
  CAFFE_HOST_DEVICE void operator()(int64_t i, double sum) const { sums[i] = sum; }
  CAFFE_HOST_DEVICE double operator()(int64_t i, int64_t part) const {
    return sums[i * parts + part];
  }
};

/// SumEach, but it cuts a few long sums into parts, so that they too fill the device.
template <typename Term, typename Store>
void SumEachLong(const Launch& launch, int64_t count, int64_t terms, Term term, Store store) {
  if (count <= 0) return;
  const int64_t parts = std::min(terms / 4096, kPartialSums / count);
  if (parts <= 1) return SumEach(launch, count, terms, term, store);
  const int64_t chunk = CeilDiv(terms, parts);
  const PartialSum partial{static_cast<double*>(launch.workspace), parts};
  SumEach(launch, count * parts, chunk, TermOfPart<Term>{parts, chunk, terms, term}, partial);
  SumEach(launch, count, parts, partial, store);
}

}  // namespace caffe::core::reference
