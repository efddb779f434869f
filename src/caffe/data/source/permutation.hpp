#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "caffe/base/random.hpp"

namespace caffe::core {

/// The numbers below `count`, in an order that depends only on `seed` and `round`.
inline std::vector<size_t> Permutation(size_t count, uint64_t seed, uint64_t round) {
  std::vector<size_t> order(count);
  for (size_t i = 0; i < count; ++i) {
    const RandomBits bits = Philox(seed, round, i);
    const size_t j = (uint64_t{bits.word[0]} << 32 | bits.word[1]) % (i + 1);
    order[i] = order[j];
    order[j] = i;
  }
  return order;
}

}  // namespace caffe::core
