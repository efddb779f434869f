#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <optional>
#include <vector>

#include "caffe/blob.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/net.hpp"
#include "caffe/train/snapshot/snapshot_folder.hpp"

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

/// Throws Error if a layer's weights are not finite.
void RequireFiniteWeights(const LayerParameter& layer, int iteration);

/// Writes one snapshot at a time, on a thread of its own. Its two files appear together or not at
/// all, the state last.
class SnapshotWriter {
 public:
  /// Is called on that thread once both files are on disk under temporary names, with the function
  /// that gives them their own.
  using Finish = std::function<void(const std::function<void()>& publish)>;

  /// Waits for the last snapshot, and takes the values of the next. With `on_gpu` it does not wait
  /// for the GPU, and holds a copy in its memory.
  template <typename Dtype>
  void Capture(const Net<Dtype>& net, bool diffs, const vector<shared_ptr<Blob<Dtype>>>& history,
               bool on_gpu);
  /// Starts to write them. `progress` is the state but for its history.
  void Start(const SolverState& progress, const SnapshotFiles& files, const Finish& finish);

  /// Each throws what has made the last snapshot fail, once. Poll does not wait.
  void Wait();
  void Poll() {
    if (failed_.load(std::memory_order_relaxed)) Wait();
  }

 private:
  void Write(const SnapshotFiles& files, const Finish& finish);

  BlobCopier copier_;
  NetParameter weights_;
  SolverState state_;
  bool diffs_ = false;
  std::atomic<bool> failed_ = false;
  std::future<void> writing_;  // Last, as its destructor waits.
};

}  // namespace caffe::core
