// What this back end's own kernels are written with: plain loops under `omp simd`, which
// ParallelFor compiles once for each instruction set and spreads over threads.
#pragma once

#include <omp.h>

#include <cstdint>
#include <type_traits>

#include "caffe/backend/cpu/loops/threads.hpp"

namespace caffe::core::cpu {

enum class Isa { kBaseline, kAvx2, kAvx512 };

/// The widest instruction set that the processor has, within the limit of ONEDNN_MAX_CPU_ISA.
Isa BestIsa();
/// The name of BestIsa(), for Kernel::note.
const char* IsaName();
/// The floats in a vector of AVX2 or AVX-512, or 0 without either.
int VectorLanes();

// `flatten` inlines the body and all that it calls, which are thereby compiled for the target.

template <typename Body>
#if defined(CAFFE_SMALL) && defined(__x86_64__)
[[gnu::cold]]  // Compiled for size, since few processors lack AVX2.
#else
[[gnu::flatten]]
#endif
void RunBaseline(const Body& body, int64_t begin, int64_t end) {
  body(begin, end);
}

#ifdef __x86_64__
template <typename Body>
[[gnu::flatten, gnu::target("avx2,fma")]] void RunAvx2(const Body& body, int64_t begin,
                                                       int64_t end) {
  body(begin, end);
}

template <typename Body>
[[gnu::flatten, gnu::target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")]] void RunAvx512(
    const Body& body, int64_t begin, int64_t end) {
  body(begin, end);
}
#endif

/// Calls `body(begin, end)` for one range of [0, count) in each thread. `elements` is the size of
/// the largest tensor that the whole loop touches.
template <typename Body>
void ParallelFor(int64_t count, int64_t elements, const Body& body) {
  auto* run = RunBaseline<Body>;
#ifdef __x86_64__
  if (BestIsa() != Isa::kBaseline) run = RunAvx2<Body>;
#ifndef CAFFE_SMALL  // Only the products are worth their size in AVX-512 there.
  if (BestIsa() == Isa::kAvx512) run = RunAvx512<Body>;
#endif
#endif
  if (count == 1 || ThreadsForElements(elements) == 1) return run(body, 0, count);
#pragma omp parallel
  {
    const int64_t thread = omp_get_thread_num();
    const int64_t threads = omp_get_num_threads();
    const int64_t begin = count * thread / threads;
    const int64_t end = count * (thread + 1) / threads;
    if (begin < end) run(body, begin, end);
  }
}

/// Calls `body(lanes)`, compiled for VectorLanes(), which must not be 0, with that as a constant.
template <typename Body>
void WithLanes([[maybe_unused]] const Body& body) {
#ifdef __x86_64__
  if (BestIsa() == Isa::kAvx512) {
    RunAvx512([&](int64_t, int64_t) { body(std::integral_constant<int, 16>()); }, 0, 0);
  } else {
    RunAvx2([&](int64_t, int64_t) { body(std::integral_constant<int, 8>()); }, 0, 0);
  }
#endif
}

/// Calls `body(task)` for each task, a thread each, with denormals flushed.
template <typename Body>
void ForEachTask(int tasks, const Body& body) {
#pragma omp parallel if (tasks > 1)
  {
    const FlushDenormalsHere flush;
    for (int task = omp_get_thread_num(); task < tasks; task += omp_get_num_threads()) body(task);
  }
}

}  // namespace caffe::core::cpu
