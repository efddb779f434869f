#pragma once

#include <array>
#include <optional>
#include <vector>

#include "caffe/compiler/passes/memory/schedule.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core {

/// The streams and workspaces of programs that never overlap, such as those of one thread.
struct Lanes {
  struct Side {
    std::shared_ptr<CUstream_st> stream;
    Event finished;
  };

  explicit Lanes(Device device);
  /// The ones that the calling thread keeps for programs that have none of their own.
  static Lanes& OfThisThread(Device device);

  std::array<Buffer, kLanes> workspaces;
  std::optional<Event> started;
  std::vector<Side> side;  // From lane 1 on.
};

}  // namespace caffe::core
