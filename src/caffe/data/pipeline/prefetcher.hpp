#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "caffe/data/pipeline/batch_loader.hpp"

namespace caffe::core {

/// Keeps a ring of packed batches full, on the CPU or on the current GPU, from a background thread.
class Prefetcher {
 public:
  struct Slot {
    explicit Slot(std::shared_ptr<CUstream_st> uploads) : memory(std::move(uploads)) {}

    Staging memory;
    PackedBatch batch;
    /// If it is set, loading failed and there is no batch.
    std::exception_ptr error;
    std::vector<std::string> skipped;
    /// The position of the following batch.
    DataPosition next;
  };

  /// Runs at least `depth` batches, of about `batch_bytes`, ahead. It has `loader` to itself until
  /// it is destroyed, which leaves the loader at no particular position.
  Prefetcher(BatchLoader& loader, Device device, size_t depth, size_t batch_bytes);

  /// Whether the next batch is on its device.
  bool ready();
  /// Waits for the next batch, which stays the next until Pop.
  Slot& Front();
  void Pop();

 private:
  void Produce(const std::stop_token& stop);
  void Fill(Slot& slot, const std::stop_token& stop);
  size_t waiting() const { return produced_ - consumed_; }

  BatchLoader& loader_;
  std::optional<int> gpu_;
  std::deque<Slot> slots_;
  /// Once the ring is full, the thread sleeps until no more batches than this are waiting.
  size_t low_water_;

  std::mutex mutex_;
  std::condition_variable filled_;
  std::condition_variable_any drained_;
  size_t produced_ = 0, consumed_ = 0;
  std::jthread thread_;  // Last, as its destructor waits.
};

}  // namespace caffe::core
