// The seeds from which a net's data layers draw their order, crops and mirrors.
#pragma once

#include "caffe/net.hpp"

namespace caffe::core {

/// The seed that a data layer starts with. A lone rank draws it from its generator, and several
/// ranks all get the same.
uint64_t DataKey(const LayerParameter& layer);

/// Finds the data layers that feed parts of the same samples, such as an image and its target, and
/// gives them one seed. Throws NetError if their settings would still part them.
template <typename Dtype>
void PairDataLayers(const Net<Dtype>& net);

/// Derives the seeds of a new net's data layers from a solver's `random_seed`, so that they are the
/// same for any number of ranks. A negative seed is none, and changes nothing.
template <typename Dtype>
void SeedDataLayers(const Net<Dtype>& net, int64_t seed);

}  // namespace caffe::core
