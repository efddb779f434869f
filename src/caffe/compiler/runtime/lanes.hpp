#pragma once

#include <array>
#include <optional>
#include <vector>

#include "caffe/compiler/passes/schedule.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core {

/// The streams and workspaces of programs that never overlap, such as those of one thread.
struct Lanes {
  struct Side {
    std::shared_ptr<CUstream_st> stream;
    Event finished;
  };

  /// While it lives, this thread's programs use `lanes` if they run on its device.
  class Borrowed {
   public:
    explicit Borrowed(Lanes& lanes);
    Borrowed(const Borrowed&) = delete;
    Borrowed& operator=(const Borrowed&) = delete;
    ~Borrowed();

   private:
    Lanes* outer_;
  };

  explicit Lanes(Device device);
  /// Those of the calling thread.
  static Lanes& Of(Device device);

  int gpu;  // -1 for the CPU.
  std::array<Buffer, kLanes> workspaces;
  std::optional<Event> started;
  std::vector<Side> side;  // From lane 1 on.
};

}  // namespace caffe::core
