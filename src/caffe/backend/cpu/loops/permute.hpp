// Permutations of a vector's lanes that are known only at run time, for bodies of WithLanes.
#pragma once

#include "caffe/backend/cpu/loops/vectors.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace caffe::core::cpu {

#ifdef __x86_64__
/// Lane i of `result` becomes lane `places[i]` of `source`.
[[gnu::target("avx2")]] inline void PermuteLanes(Floats<8>& result, const Floats<8>& source,
                                                 const Ints<8>& places) {
  result = _mm256_permutevar8x32_ps(source, reinterpret_cast<__m256i>(places));
}
[[gnu::target("avx512f")]] inline void PermuteLanes(Floats<16>& result, const Floats<16>& source,
                                                    const Ints<16>& places) {
  result = _mm512_maskz_permutexvar_ps(0xffff, reinterpret_cast<__m512i>(places), source);
}
#endif

/// Lane i gets the number i.
template <int kLanes>
void NumberLanes(Ints<kLanes>& numbers) {
  Unroll<kLanes>([&](int lane) { numbers[lane] = lane; });
}

}  // namespace caffe::core::cpu
