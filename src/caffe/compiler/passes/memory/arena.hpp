#pragma once

#include <cstddef>
#include <map>
#include <set>

namespace caffe::core {

/// Hands out offsets into one block of memory, whose size is known once all are handed out.
/// Takes the smallest gap that fits, and otherwise grows.
class ArenaAllocator {
 public:
  /// What a tensor of `bytes` occupies: never nothing, and a multiple of the alignment.
  static size_t Footprint(size_t bytes) {
    return (bytes / kAlignment + (bytes % kAlignment > 0 || bytes == 0 ? 1 : 0)) * kAlignment;
  }

  size_t Take(size_t footprint);
  void Give(size_t offset, size_t footprint);
  size_t size() const { return size_; }

 private:
  static constexpr size_t kAlignment = 256;

  void AddGap(size_t offset, size_t bytes);
  void RemoveGap(size_t offset, size_t bytes);

  size_t size_ = 0;
  std::map<size_t, size_t> gaps_;                // Offset to size.
  std::set<std::pair<size_t, size_t>> by_size_;  // Size and offset.
};

}  // namespace caffe::core
