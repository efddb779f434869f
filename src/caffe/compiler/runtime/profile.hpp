#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "caffe/compiler/runtime/cost.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core {

struct StepProfile {
  /// The layer that the step belongs to; for a fused step, the first of its layers.
  int layer = 0;
  bool backward = false;
  std::string name;
  /// Its operands and its kernel.
  std::string detail;
  Cost cost;

  /// All the layers whose work it does, in the net's order.
  std::vector<int> layers;
  /// Whose kernel it is: "caffe", "reference" or a library. Empty for a layer that runs itself.
  std::string engine;
  std::string_view precision = "fp32";
  /// If not empty, why it is slower than it could be.
  std::string slow;
  size_t workspace_bytes = 0;
  /// The bytes of the values in its program's arena that are needed during or after it.
  size_t live_bytes = 0;
  /// The program that it is a step of, and the memory that this holds; zeros if there is none.
  struct {
    uint64_t serial = 0;
    size_t arena_bytes = 0, workspace_bytes = 0;
  } program;

  double total_ms = 0;
  int runs = 0;
};

/// The times of a plan's steps, summed over runs, in the order in which they first ran.
class Profile {
 public:
  /// Times `run`, which works on the main stream. `ordinal` tells a layer's steps apart.
  /// `describe` fills in the rest of the entry, the first time.
  void Measure(Device device, int layer, bool backward, int ordinal,
               const std::function<void(StepProfile&)>& describe, const std::function<void()>& run);

  /// Waits for the GPU.
  const std::vector<StepProfile>& steps();

 private:
  struct Pending {
    size_t step;
    Event start, stop;
  };

  std::vector<StepProfile> steps_;
  std::map<std::tuple<int, bool, int>, size_t> index_;
  std::vector<Pending> pending_;
};

}  // namespace caffe::core
