#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "caffe/compiler/runtime/folded_weights.hpp"

namespace caffe::core {

/// By their layer, and the layers and indices of their sources. Programs for all shapes share them.
using FoldedWeightsByLayer = std::map<std::vector<int64_t>, FoldedWeights>;

/// For executors of one net that only run forward, on any threads, over the same parameters.
struct SharedWeights {
  /// Reading a Storage may add a copy to it, so programs hold this while they fetch pointers.
  std::mutex mutex;
  FoldedWeightsByLayer folded;
};

}  // namespace caffe::core
