#pragma once

#include <atomic>
#include <functional>
#include <future>

#include "caffe/net.hpp"
#include "caffe/train/snapshot/blob_copier.hpp"
#include "caffe/train/snapshot/snapshot_folder.hpp"

namespace caffe::core {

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
