#pragma once

#include <chrono>
#include <deque>
#include <optional>

#include "caffe/device/device.hpp"

namespace caffe::core {

/// Adds up the time for which a device has nothing to do for want of data. A GPU's time is taken on
/// its main stream: the host runs ahead, and its waits say nothing about the GPU's.
class StallMeter {
 public:
  using Clock = std::chrono::steady_clock;

  struct Report {
    /// The fraction of the period that was spent waiting.
    double share;
    /// What the whole process read from disk in the period.
    double disk_bytes_per_second;
  };

  StallMeter(Device device, Clock::time_point now);

  /// Call before the host waits, and once the main stream has been ordered after the batch. The
  /// wait stands for `weight` like it.
  void BeginWait(Clock::time_point now);
  void EndWait(Clock::time_point now, int weight = 1);

  /// Ends the period if it is time: the first is short. Nothing if it was free of notable stalls.
  std::optional<Report> Review(Clock::time_point now);

 private:
  struct GpuWait {
    Event begin{/*timed=*/true}, end{/*timed=*/true};
    int weight = 0;
  };

  Device device_;
  Clock::time_point period_start_, period_end_, wait_start_;
  int64_t disk_bytes_at_start_;
  double waited_seconds_ = 0;
  /// The waits that the GPU may not have reached, oldest first.
  std::deque<GpuWait> pending_;
};

}  // namespace caffe::core
