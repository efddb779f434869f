// The seeds from which a net's data layers draw their order, crops and mirrors.
#pragma once

#include "caffe/net.hpp"

namespace caffe::core {

/// A layer's seed that depends only on `seed`, the phase and the layer's names. Ranks take turns at
/// the records, so they must all shuffle alike, though each has a random generator of its own.
uint64_t NamedDataKey(const LayerParameter& layer, int64_t seed);

/// Finds the data layers that feed parts of the same samples, such as an image and its target, and
/// gives them one seed. Throws NetError if their settings would still part them.
template <typename Dtype>
void PairDataLayers(const Net<Dtype>& net);

/// Derives the seeds of a new net's data layers from a solver's `random_seed`, so that they are the
/// same for any number of ranks. A negative seed is none, and changes nothing.
template <typename Dtype>
void SeedDataLayers(const Net<Dtype>& net, int64_t seed);

}  // namespace caffe::core
