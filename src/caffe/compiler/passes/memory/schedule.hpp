// Where a graph's values live, and which of its nodes run side by side.
#pragma once

#include <array>
#include <vector>

#include "caffe/compiler/passes/graph.hpp"

namespace caffe::core {

/// A lane is a GPU stream. Lane 0 is the one that the program is launched on.
inline constexpr int kLanes = 4;

struct Schedule {
  struct Slot {
    int lane = 0;
    /// Earlier nodes of the same direction, on other lanes, that must have finished.
    std::vector<int> after;
  };

  std::vector<Slot> slots;      ///< By node.
  std::vector<size_t> offsets;  ///< By value, for those in the arena.
  size_t arena_bytes = 0;
};

struct ScheduleOptions {
  bool use_lanes = false;
  /// Whether the backward pass must leave intact what the forward pass saved, so it can run again.
  bool keep_saved = false;
};

/// The value that owns `id`'s memory.
ValueId MemoryOwner(const Graph& graph, ValueId id);

/// For a graph whose formats are chosen. Values without a port share one arena, by lifetime.
Schedule MakeSchedule(const Graph& graph, const ScheduleOptions& options);

}  // namespace caffe::core
