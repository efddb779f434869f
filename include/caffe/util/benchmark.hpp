#pragma once

#include <chrono>
#include <memory>

namespace caffe {

namespace core {
class Event;
}

/// A stopwatch. In GPU mode it measures on the GPU, from the end of the work enqueued before
/// Start to the end of the work enqueued before Stop.
class Timer {
 public:
  Timer() = default;
  virtual ~Timer() = default;

  /// Each does nothing if the timer is in that state already.
  virtual void Start();
  virtual void Stop();

  /// The length of the last run, which they stop first; 0 if there has been none.
  virtual float Seconds() { return static_cast<float>(Elapsed()); }
  virtual float MilliSeconds() { return static_cast<float>(Elapsed() * 1e3); }
  virtual float MicroSeconds() { return static_cast<float>(Elapsed() * 1e6); }

  bool initted() const { return true; }
  bool running() const { return running_; }
  bool has_run_at_least_once() const { return has_run_; }

 protected:
  explicit Timer(bool host_only) : host_only_(host_only) {}

 private:
  double Elapsed();

  bool host_only_ = false;
  bool running_ = false;
  bool has_run_ = false;
  std::chrono::steady_clock::time_point began_, ended_;
  std::shared_ptr<core::Event> gpu_began_, gpu_ended_;  // Null for a run on the host's clock.
};

/// A stopwatch on the host's clock, in either mode.
class CPUTimer : public Timer {
 public:
  CPUTimer() : Timer(/*host_only=*/true) {}
};

}  // namespace caffe
