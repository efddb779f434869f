// Ranks share records by taking turns, so they must all shuffle alike, though each has a random
// generator of its own.
#pragma once

#include <cstdint>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// While it lives, the data layers that this thread sets up are keyed by a solver's `random_seed`.
class DataSeedScope {
 public:
  /// A negative seed is none.
  explicit DataSeedScope(int64_t seed);
  DataSeedScope(const DataSeedScope&) = delete;
  DataSeedScope& operator=(const DataSeedScope&) = delete;
  ~DataSeedScope();

 private:
  int64_t outer_;
};

/// Keys a data layer's order and augmentation. It is the same on every rank, and with a solver's
/// seed also for any number of ranks. A lone rank without that seed draws it from its generator.
uint64_t DataKey(const LayerParameter& layer);

}  // namespace caffe::core
