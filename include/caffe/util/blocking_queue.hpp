#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "caffe/common.hpp"
#include "caffe/internal_thread.hpp"

namespace caffe {

/// An unbounded first-in, first-out queue for any number of threads. On an InternalThread that is
/// being stopped, a call that would wait throws ThreadInterrupted.
template <typename T>
class BlockingQueue {
 public:
  BlockingQueue() = default;

  void push(const T& item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(item);
    filled_.notify_all();  // A waiter that only peeks must not use up the signal.
  }

  /// Waits for an item. `wait_message` is logged on the first wait, and on every thousandth after.
  T pop(const string& wait_message = "") {
    std::unique_lock lock(mutex_);
    if (items_.empty() && !wait_message.empty() && waits_++ % 1000 == 0) LOG(INFO) << wait_message;
    AwaitItem(lock);
    return TakeFirst();
  }

  /// Waits for an item, and leaves it in the queue.
  T peek() {
    std::unique_lock lock(mutex_);
    AwaitItem(lock);
    return items_.front();
  }

  /// These return false at once if the queue is empty.
  bool try_pop(T* item) {
    const std::lock_guard lock(mutex_);
    if (items_.empty()) return false;
    *item = TakeFirst();
    return true;
  }
  bool try_peek(T* item) {
    const std::lock_guard lock(mutex_);
    if (!items_.empty()) *item = items_.front();
    return !items_.empty();
  }

  size_t size() const {
    const std::lock_guard lock(mutex_);
    return items_.size();
  }

 private:
  void AwaitItem(std::unique_lock<std::mutex>& lock) {
    const auto any = [this] { return !items_.empty(); };
    if (!filled_.wait(lock, InternalThread::CurrentStopToken(), any)) throw ThreadInterrupted();
  }

  T TakeFirst() {
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  mutable std::mutex mutex_;
  std::condition_variable_any filled_;
  std::deque<T> items_;
  uint64_t waits_ = 0;

  DISABLE_COPY_AND_ASSIGN(BlockingQueue);
};

}  // namespace caffe
