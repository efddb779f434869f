#pragma once

#include <functional>

#include "caffe/proto/caffe.pb.h"
#include "idx.hpp"

namespace caffe {

/// Writes a new database with as many Datums as `dataset` has images, each of `channels` of them.
/// `fill(index, datum)` gives each its pixels and its label.
void WriteIdxDatabase(const IdxDataset& dataset, const std::string& backend,
                      const std::string& path, int channels,
                      const std::function<void(int, Datum&)>& fill);

}  // namespace caffe
