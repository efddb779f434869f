#pragma once

#include <deque>
#include <span>
#include <vector>

#include "caffe/blob.hpp"
#include "caffe/comm/communicator.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/ops/update_rule.hpp"
#include "caffe/train/solver/control_requests.hpp"

namespace caffe::core {

/// A loss, or in fp16 a gradient at the least loss scale, is not finite.
class Divergence : public Error {
 public:
  Divergence(const std::string& what, int iteration, bool of_loss)
      : Error("training has diverged: ", what), iteration(iteration), of_loss(of_loss) {}

  int iteration;
  bool of_loss;
};

/// Logs that gradients were clipped to `limit`, if they were.
void LogClipping(const GradientScaling& scaling, float limit);
/// Throws Divergence if the gradients overflowed at the least loss scale.
void RequireScalable(const GradientScaling& scaling, int iteration);

/// Brings the loss of every iteration to the host without making it wait. The GPU writes into a
/// ring in pinned memory, whose length is how far the host may run ahead.
///
/// With ranks, it is the mean of their losses, and their requests travel with it. Each iteration is
/// then read a fixed number of iterations later, so that all ranks act on it at the same one.
class LossTracker {
 public:
  /// The most iterations that may have begun without having been read.
  static constexpr int kRingLength = 8;

  /// Forgets all losses. The mean will be over the last `average_over` iterations. `ranks` may be
  /// null.
  void Restart(Device device, int average_over, Communicator* ranks);
  /// Takes the recent() of an earlier run, and keeps them through the next Restart.
  void Inherit(std::span<const double> losses);

  /// Begins an iteration, dropping one that was never closed.
  void Open(int iteration);
  /// After a pass: adds the sum of data times diff over these blobs.
  void AddPass(std::span<BlobBase* const> losses);
  /// `scaling` is in the device's memory, or null. `requests` matter only with ranks.
  void Close(const GradientScaling* scaling, const ControlRequests& requests);

  /// Reads the closed iterations: all of them, or unless `wait` those that have finished.
  /// Throws Divergence at a loss that is not finite, and forgets the later ones.
  void Collect(bool wait);
  /// The mean loss of the last iterations that have been read; 0 without any.
  double MeanLoss() const;
  /// How many closed iterations have not been read.
  int unread() const { return static_cast<int>(closed_ - read_); }
  /// The losses that MeanLoss averages, oldest first.
  const std::deque<double>& recent() const { return recent_; }
  /// The flag, in the device's memory, that a loss of this rank was not finite. Restart lowers it.
  const LossAlarm* alarm() const { return alarm_.data<LossAlarm>(); }
  /// Waits for the device, and copies the alarm to the host.
  LossAlarm ReadAlarm() const;
  /// The gradient scalings of the iterations read since the last call.
  std::vector<GradientScaling> TakeScalings() { return std::exchange(scalings_, {}); }
  /// What any rank was asked to do in the iterations that every rank has read by now, or with
  /// `all` in every closed iteration.
  ControlRequests TakeRequests(bool all);

 private:
  static constexpr int kRankLag = 2;
  /// What ranks add up.
  struct Totals {
    double loss, stops, snapshots;
  };
  /// What the device writes.
  struct Slot {
    Totals totals;
    GradientScaling scaling;
  };
  /// What the host knows of a slot.
  struct Entry {
    int iteration = 0;
    int passes = 0;
    bool has_loss = false;
    bool has_scaling = false;
  };

  Slot& SlotOf(int64_t serial) const { return ring_.data<Slot>()[serial % kRingLength]; }
  /// How many iterations every rank reads without being told to wait.
  int64_t due() const { return closed_ - (device_ == Device::kGpu ? kRankLag : 0); }
  void Exchange(const ControlRequests& requests);
  bool Finished(int64_t serial) const;
  void ReadOldest();
  void DropUnread();
  /// Drops the unread iterations, and lowers the alarm.
  void Reset();

  Device device_ = Device::kCpu;
  Buffer ring_;
  Entry entries_[kRingLength];
  std::vector<Event> written_;  // Empty on the CPU.
  int64_t closed_ = 0, read_ = 0;
  Buffer alarm_;
  /// Iterations that have begun, and have not been found to have a finite loss.
  int64_t unverified_ = 0;

  Communicator* ranks_ = nullptr;
  Buffer totals_;
  std::deque<std::pair<int64_t, ControlRequests>> requests_;  // Each with its serial.

  size_t average_over_ = 1;
  std::deque<double> recent_;
  bool inherited_ = false;
  std::vector<GradientScaling> scalings_;
};

}  // namespace caffe::core
