// Where the input pipeline gets its records.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "caffe/data/sample.hpp"

namespace caffe::core {

/// One sample, not yet decoded.
struct Record {
  /// Which pass over the source it belongs to, and its position in that pass.
  int64_t epoch = 0, index = 0;

  // For the Source's own use.
  size_t entry = 0;
  std::string key;
  std::string_view mapped;
  std::string copied;
};

/// A sequence of at least one record. A new Source stands in epoch 0.
class Source {
 public:
  virtual ~Source() = default;

  /// Goes to the first record of `epoch`.
  virtual void Rewind(int64_t epoch) = 0;
  /// Takes the next record, or skips it if `record` is null. False at the end of an epoch.
  virtual bool Next(Record* record) = 0;

  // Any number of threads may call these at once.

  /// The result may point into `record`.
  virtual Sample Decode(const Record& record) const = 0;
  /// For errors: `train_lmdb, key "00000042"` or `list.txt:7: cat.jpg`.
  virtual std::string Describe(const Record& record) const = 0;
};

std::unique_ptr<Source> OpenDatabase(const DataParameter& param, Channels channels);
/// `seed` decides the shuffles and the random skip.
std::unique_ptr<Source> OpenImageList(const ImageDataParameter& param, uint64_t seed);

}  // namespace caffe::core
