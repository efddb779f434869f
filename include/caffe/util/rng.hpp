#pragma once

#include <algorithm>
#include <random>

#include "caffe/common.hpp"

namespace caffe {

using rng_t = std::mt19937;

/// The calling thread's engine.
inline rng_t* caffe_rng() { return static_cast<rng_t*>(Caffe::rng_stream().generator()); }

template <typename Iterator, typename Engine = rng_t>
void shuffle(Iterator first, Iterator last, Engine* engine = caffe_rng()) {
  std::shuffle(first, last, *engine);
}

}  // namespace caffe
