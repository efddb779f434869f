// The settings that depend on the size of the data: lengths in epochs, and tests of the whole set.
#pragma once

#include <vector>

#include "caffe/data_position.hpp"
#include "caffe/net.hpp"

namespace caffe::core {

template <typename Dtype>
std::vector<SeekableData*> DataLayersOf(const Net<Dtype>& net) {
  std::vector<SeekableData*> found;
  for (const auto& layer : net.layers()) {
    if (auto* data = dynamic_cast<SeekableData*>(layer.get())) found.push_back(data);
  }
  return found;
}

// The functions that follow throw SettingError.

bool CountsEpochs(const SolverParameter& solver);
/// The iterations in which all ranks together read the net's first data layer once, rounded up.
template <typename Dtype>
int64_t IterationsPerEpoch(const SolverParameter& solver, const Net<Dtype>& net);
/// The same settings without any in epochs, and with a `test_iter` for each test net.
SolverParameter InIterations(SolverParameter solver, int64_t iterations_per_epoch);

/// Has a test net's data layers end a batch where their data ends, and returns its size.
template <typename Dtype>
Epoch PrepareWholeSet(const Net<Dtype>& net);

}  // namespace caffe::core
