#pragma once

#include <optional>
#include <vector>

#include "caffe/blob.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core {

/// Copies blobs into messages without holding the GPU up: first within its own memory, in the order
/// of the main stream, and from there to the host on another thread and stream.
class BlobCopier {
 public:
  /// Forgets the blobs that were added.
  void Clear() { arrays_.clear(); }
  /// Gives `proto` the blob's shape. Both must stay until Capture, and `proto` until Deliver.
  void Add(const BlobBase& blob, bool with_diff, BlobProto& proto);
  /// Takes the values as the work launched so far leaves them. Unless `on_gpu`, it waits for that
  /// work, and delivers them too.
  void Capture(bool on_gpu);
  /// Fills the messages. Any thread may call it.
  void Deliver();

 private:
  struct Array {
    Storage* source;
    bool doubles, diff;
    int count;
    BlobProto* proto;
    /// In `held_`.
    size_t offset = 0;

    size_t bytes() const { return count * (doubles ? sizeof(double) : sizeof(float)); }
    /// Makes room in the message.
    void* Destination() const;
  };

  /// Returns false if the GPU has no room.
  bool Reserve();

  std::vector<Array> arrays_;
  int gpu_ = -1;
  Buffer held_, pinned_;
  std::shared_ptr<CUstream_st> stream_;
  std::optional<Event> captured_;
};

}  // namespace caffe::core
