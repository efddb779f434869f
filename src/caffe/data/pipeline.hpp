#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "caffe/blob.hpp"
#include "caffe/data/batch_loader.hpp"
#include "caffe/data/upload.hpp"

namespace caffe::core {

/// Keeps a ring of packed batches full from a background thread, which also uploads them while the
/// consumer is on a GPU.
///
/// GPU and pinned memory are allocated and freed only on the consumer's thread, where that cannot
/// fall within the capture of a CUDA graph. A batch that finds no such memory, after a change of
/// mode or of size, waits in ordinary memory for Deliver to upload it.
class Pipeline {
 public:
  /// Runs at least `depth` batches ahead. `device` is where they are expected to go.
  static std::shared_ptr<Pipeline> Start(std::unique_ptr<BatchLoader> loader, size_t depth,
                                         Device device);

  /// Reshapes and writes the tops (`labels` may be null), or throws what loading the batch threw.
  /// It may wait for the background thread; on a GPU it only enqueues work.
  template <typename Real>
  void Deliver(Device device, Blob<Real>& images, Blob<Real>* labels);

 private:
  struct Slot {
    PackedBatch batch;
    int64_t epoch = 0;
    std::exception_ptr error;
    /// The batch, in `pageable` or in `staging`.
    std::byte* host = nullptr;
    Buffer pageable;
    std::unique_ptr<Staging> staging;
    bool sent = false;
  };

  /// Keeps a message from flooding the log.
  class Throttle {
   public:
    bool open() const { return std::chrono::steady_clock::now() >= next_; }
    void Close() { next_ = std::chrono::steady_clock::now() + std::chrono::seconds(10); }

   private:
    std::chrono::steady_clock::time_point next_;
  };

  Pipeline(std::unique_ptr<BatchLoader> loader, size_t depth, Device device);
  ~Pipeline();

  // The background thread.
  void Produce();
  void Fill(Slot& slot);

  // The consumer.
  Slot& Acquire(Device device);
  void Release();
  void Report(const Slot& slot, bool waited);
  void UseCurrentGpu();
  void EnsureSent(Slot& slot);
  template <typename Real>
  void Write(Slot& slot, Device device, Blob<Real>& images, Blob<Real>* labels);

  /// Whether this is a copy in a forked child, where the thread does not exist.
  bool orphaned() const;
  size_t ready() const { return produced_ - consumed_; }

  std::unique_ptr<BatchLoader> loader_;
  std::vector<Slot> slots_;
  /// Once the ring is full, the thread sleeps until no more batches than this are ready.
  size_t low_water_;
  int forks_at_start_;

  std::mutex mutex_;
  std::condition_variable filled_, drained_;
  size_t produced_ = 0, consumed_ = 0;
  std::atomic<bool> uploading_;
  std::stop_source stop_;

  std::shared_ptr<UploadLane> lane_;
  Buffer gpu_mean_;
  int64_t reported_epoch_ = 0;
  Throttle restart_log_, wait_log_;

  std::thread thread_;
};

}  // namespace caffe::core
