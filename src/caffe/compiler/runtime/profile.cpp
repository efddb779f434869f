#include "caffe/compiler/runtime/profile.hpp"

#include <chrono>

namespace caffe::core {

void Profile::Measure(Device device, int layer, bool backward, int ordinal,
                      const std::function<void(StepProfile&)>& describe,
                      const std::function<void()>& run) {
  const auto [entry, added] = index_.try_emplace({layer, backward, ordinal}, steps_.size());
  if (added) describe(steps_.emplace_back(StepProfile{layer, backward}));
  StepProfile& step = steps_[entry->second];
  ++step.runs;
  if (device == Device::kCpu) {
    const auto start = std::chrono::steady_clock::now();
    run();
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    step.total_ms += took.count();
    return;
  }
  // Events are read later, so that the host stays ahead and launch gaps are not counted.
  constexpr size_t kMostPending = 4096;
  if (pending_.size() >= kMostPending) steps();
  Pending timing{entry->second, Event(/*timed=*/true), Event(/*timed=*/true)};
  timing.start.Record();
  run();
  timing.stop.Record();
  pending_.push_back(std::move(timing));
}

const std::vector<StepProfile>& Profile::steps() {
  for (const Pending& each : pending_) {
    steps_[each.step].total_ms += each.stop.MillisecondsSince(each.start);
  }
  pending_.clear();
  return steps_;
}

}  // namespace caffe::core
