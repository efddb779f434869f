#pragma once

#include <cstdint>

namespace caffe {

/// All that decides which samples a data layer gives next, and how they are augmented.
struct DataPosition {
  uint64_t seed = 0;
  /// How many records have gone by since the start of the first epoch, counting those that other
  /// ranks took. It means the same at any batch size and with any number of ranks.
  int64_t records = 0;

  bool operator==(const DataPosition&) const = default;
};

/// A data layer that can go on where an earlier one stopped. Find it with a dynamic_cast.
class SeekableData {
 public:
  virtual ~SeekableData() = default;

  /// That of the next Forward, whatever has been prefetched.
  virtual DataPosition position() const = 0;
  virtual void Seek(const DataPosition& position) = 0;
};

}  // namespace caffe
