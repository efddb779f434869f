#pragma once

#include <stop_token>
#include <thread>

#include "caffe/common.hpp"

namespace caffe {

/// Thrown by a wait on an InternalThread that has been told to stop. It ends that thread quietly.
struct ThreadInterrupted {};

/// Gives a class a background thread. The destructor of the class that overrides
/// InternalThreadEntry must call StopInternalThread, before the members that the thread uses go.
class InternalThread {
 public:
  InternalThread() = default;
  virtual ~InternalThread() { StopInternalThread(); }

  /// The thread gets the caller's mode, GPU, precision and rank, and a seed drawn from the caller's
  /// generator. Throws Error if it has been started and not stopped.
  void StartInternalThread();
  /// Interrupts any wait on a BlockingQueue, and returns once the thread has ended.
  void StopInternalThread();
  bool is_started() const { return thread_.joinable(); }

  /// That of the InternalThread which calls this; on any other thread, one that never stops.
  static std::stop_token CurrentStopToken();

 protected:
  /// As on any thread, an exception that escapes ends the program.
  virtual void InternalThreadEntry() {}
  /// A loop in InternalThreadEntry should end when this is true.
  bool must_stop() const { return stop_.stop_requested(); }

 private:
  std::stop_source stop_;
  std::thread thread_;
};

}  // namespace caffe
