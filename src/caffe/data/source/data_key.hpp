#pragma once

#include "caffe/net/feeds/data_seeds.hpp"

namespace caffe::core {

/// The seed that a data layer starts with. A lone rank draws it from its generator, and several
/// ranks all get the same.
inline uint64_t DataKey(const LayerParameter& layer) {
  // Drawn in any case, so that the fillers after it get the same numbers for any number of ranks.
  const uint64_t own = Caffe::random_key();
  return Caffe::solver_count() == 1 ? own : NamedDataKey(layer, -1);
}

}  // namespace caffe::core
