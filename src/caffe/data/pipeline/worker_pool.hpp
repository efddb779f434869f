#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace caffe::core {

/// Threads for decoding. Unlike OpenMP's they sleep at once when idle, which leaves the cores to
/// the net. They start when first needed. One thread at a time may use the pool.
class WorkerPool {
 public:
  /// A rank's share of its host's cores, in a job of `ranks`; no more than it may run on.
  static int ThreadsPerRank(int ranks);

  /// Calls `work(i)` for each i in [0, count) on up to `threads` threads, the caller among them.
  /// If calls throw, later ones are left out, and the exception of the lowest i is thrown again.
  void ForEach(int count, int threads, const std::function<void(int)>& work);

 private:
  void Help(const std::stop_token& stop, int helper);
  void Drain(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::condition_variable finished_;
  const std::function<void(int)>* work_ = nullptr;
  int next_ = 0, end_ = 0, running_ = 0, wanted_helpers_ = 0;
  std::exception_ptr error_;
  std::vector<std::jthread> helpers_;  // Last, as their destructors wait.
};

}  // namespace caffe::core
