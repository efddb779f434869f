#pragma once

#include <cstdint>

namespace caffe::core {

/// A process of this host, told apart from a later one with the same number.
struct ProcessId {
  enum class State { kRunning, kStopped, kGone };

  static ProcessId Of(int pid);

  /// A process in another PID namespace cannot be seen, and counts as running.
  State state() const;
  /// Sends SIGKILL, unless the process is gone, cannot be seen, or is this one.
  void Kill() const;

  int pid = 0;
  uint64_t started = 0;
  uint64_t space = 0;

  bool operator==(const ProcessId&) const = default;
};

}  // namespace caffe::core
