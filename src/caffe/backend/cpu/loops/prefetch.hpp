// Hints to the caches. GCC drops a function that only calls __builtin_prefetch, as having no
// effect.
#pragma once

#include <cstdint>

namespace caffe::core::cpu {

// Any address will do.
#if defined(__x86_64__) && !defined(__clang__)
inline void PrefetchToRead(const void* at) { __asm__ volatile("prefetcht1 %a0" : : "p"(at)); }
inline void PrefetchToWrite(const void* at) { __asm__ volatile("prefetchw %a0" : : "p"(at)); }
#else
inline void PrefetchToRead(const void* at) { __builtin_prefetch(at, 0, 2); }
inline void PrefetchToWrite(const void* at) { __builtin_prefetch(at, 1); }
#endif

template <void (*kPrefetch)(const void*)>
void PrefetchRange(const float* first, int64_t count) {
  constexpr int64_t kLineFloats = 16;
  for (int64_t at = 0; at < count; at += kLineFloats) kPrefetch(first + at);
}

}  // namespace caffe::core::cpu
