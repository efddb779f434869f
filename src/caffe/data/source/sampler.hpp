#pragma once

#include "caffe/data/augment/draw.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/data_position.hpp"

namespace caffe::core {

/// The number at `index` in a random order, decided by `key`, of the numbers below `count`. It
/// needs no table.
int64_t Shuffled(int64_t index, int64_t count, uint64_t key);

/// Reads a Source epoch after epoch, and takes every `ranks`-th record, from record `rank` on.
struct Sampler {
  DataPosition position;
  int rank = 0, ranks = 1;
  bool shuffle = false;

  /// Locates the next record, and returns its Draw.
  Draw Next(Source& source, Record& record);
};

}  // namespace caffe::core
