// The progress bar that all of the programs draw.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>

#include "caffe/program/console.hpp"

namespace caffe {

/// "0:07", "12:30", "3:05:00" or "2d 04h".
string ClockText(double seconds);

/// A status line of at most `columns`: the percentage, a bar, the count, and then `figures`. A
/// narrow terminal loses the count first, and then the figures from the front.
string ProgressLine(const Console& console, int64_t done, int64_t total, vector<string> figures,
                    int columns);

/// Reports how many files a program has processed: on a terminal with a bar, and otherwise with a
/// log line every few seconds. While the bar is drawn, the terminal gets only the log's warnings.
class Progress {
 public:
  /// A `total` of 0 stands for an unknown one.
  explicit Progress(int64_t total);

  /// For one thread at a time.
  void Advance(int64_t steps = 1);
  /// Removes the bar, and gives the terminal back to the log.
  void Finish() { console_.reset(); }

 private:
  using Clock = std::chrono::steady_clock;

  std::atomic<int64_t> done_ = 0;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point last_log_line_ = start_;
  std::optional<Console> console_;
};

}  // namespace caffe
