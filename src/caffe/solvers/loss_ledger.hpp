#pragma once

#include <deque>
#include <span>
#include <vector>

#include "caffe/blob.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/ops/update_rule.hpp"

namespace caffe::core {

/// Logs that gradients were clipped to `limit`, if they were.
void LogClipping(const GradientVerdict& verdict, float limit);
/// Throws Error if the gradients overflowed at the least loss scale.
void RequireScalable(const GradientVerdict& verdict, int iteration);

/// Brings the loss of every iteration to the host without making it wait. The GPU writes into a
/// ring in pinned memory, whose length is how far the host may run ahead.
class LossLedger {
 public:
  /// Forgets all losses. The mean will be over the last `window` iterations.
  void Restart(Device device, int window);

  /// Begins an iteration, dropping one that was never closed.
  void Open(int iteration);
  /// After a pass: adds the sum of data times diff over these blobs.
  void AddPass(std::span<BlobBase* const> losses);
  /// `verdict` is in the device's memory, or null.
  void Close(const GradientVerdict* verdict);

  /// Reads the closed iterations: all of them, or unless `wait` those that have finished.
  /// Throws Error at a loss that is not finite, and forgets the later ones.
  void Collect(bool wait);
  /// Of the iterations read so far; 0 without any.
  double MeanLoss() const;
  /// The verdicts of the iterations read since the last call.
  std::vector<GradientVerdict> TakeVerdicts() { return std::exchange(verdicts_, {}); }

 private:
  static constexpr int kRingLength = 8;
  /// What the device writes.
  struct Slot {
    double loss;
    GradientVerdict verdict;
  };
  /// What the host knows of a slot.
  struct Entry {
    int iteration = 0;
    int passes = 0;
    bool has_loss = false;
    bool has_verdict = false;
  };

  Slot& SlotOf(int64_t serial) const { return ring_.data<Slot>()[serial % kRingLength]; }
  bool Finished(int64_t serial) const;
  void ReadOldest();

  Device device_ = Device::kCpu;
  Buffer ring_;
  Entry entries_[kRingLength];
  std::vector<Event> written_;  // Empty on the CPU.
  int64_t closed_ = 0, read_ = 0;

  size_t window_ = 1;
  std::deque<double> recent_;
  std::vector<GradientVerdict> verdicts_;
};

}  // namespace caffe::core
