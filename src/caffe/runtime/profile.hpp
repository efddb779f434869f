#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "caffe/device/device.hpp"
#include "caffe/runtime/cost.hpp"

namespace caffe::core {

struct StepProfile {
  /// The layer that the step belongs to; for a fused step, the first of its layers.
  int layer = 0;
  bool backward = false;
  std::string name;
  /// Its operands and its kernel.
  std::string detail;
  Cost cost;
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
