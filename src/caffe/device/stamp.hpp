#pragma once

#include <cstdint>

#include "caffe/device/device.hpp"

namespace caffe::core {

/// Moments at which a device has reached marks in its work.
struct StampLog {
  static constexpr uint32_t kCapacity = 1 << 18;
  struct Entry {
    uint64_t nanoseconds;
    uint32_t mark;
  };

  /// Also counts those that did not fit.
  uint32_t count;
  Entry entries[kCapacity];
};

namespace gpu {
/// Appends to a log in GPU memory, in the order of `stream`.
void Stamp(StampLog* log, uint32_t mark, Stream stream);
}  // namespace gpu

}  // namespace caffe::core
