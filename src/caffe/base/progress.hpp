#pragma once

#include <chrono>
#include <cstdint>

namespace caffe {

/// Reports a long job on stderr: on a terminal as one line that is redrawn, and otherwise as a log
/// line every few seconds. For one thread at a time.
class Progress {
 public:
  /// A `total` of 0 stands for an unknown one.
  explicit Progress(int64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { Erase(); }

  void Advance(int64_t steps = 1);
  /// Call it before logging, so that the record starts on a clean line.
  void Erase();

 private:
  using Clock = std::chrono::steady_clock;

  int64_t total_;
  int64_t done_ = 0;
  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_report_ = start_;
};

}  // namespace caffe
