#include "caffe/compiler/passes/memory/arena.hpp"

namespace caffe::core {

void ArenaAllocator::AddGap(size_t offset, size_t bytes) {
  if (bytes == 0) return;
  gaps_[offset] = bytes;
  by_size_.emplace(bytes, offset);
}

void ArenaAllocator::RemoveGap(size_t offset, size_t bytes) {
  gaps_.erase(offset);
  by_size_.erase({bytes, offset});
}

size_t ArenaAllocator::Take(size_t footprint) {
  if (const auto fit = by_size_.lower_bound({footprint, 0}); fit != by_size_.end()) {
    const auto [bytes, offset] = *fit;
    RemoveGap(offset, bytes);
    AddGap(offset + footprint, bytes - footprint);
    return offset;
  }
  size_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    RemoveGap(offset, size_ - offset);
  }
  size_ = offset + footprint;
  return offset;
}

void ArenaAllocator::Give(size_t offset, size_t footprint) {
  size_t end = offset + footprint;
  if (const auto after = gaps_.find(end); after != gaps_.end()) {
    const size_t bytes = after->second;
    RemoveGap(end, bytes);
    end += bytes;
  }
  if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
    const auto [start, bytes] = *std::prev(next);
    if (start + bytes == offset) {
      RemoveGap(start, bytes);
      offset = start;
    }
  }
  AddGap(offset, end - offset);
}

}  // namespace caffe::core
