#include "caffe/data/pipeline/worker_pool.hpp"

#include <algorithm>
#include <utility>

#include "caffe/comm/place.hpp"
#include "caffe/device/cpus.hpp"

namespace caffe::core {

int WorkerPool::ThreadsPerRank(int ranks) {
  constexpr int kMostThreads = 32;
  if (const auto place = ranks > 1 ? PlaceFromLauncher() : std::nullopt) {
    if (place->local_size > 0) ranks = place->local_size;
  }
  return std::min(CpusPerRank(ranks), kMostThreads);
}

void WorkerPool::ForEach(int count, int threads, const std::function<void(int)>& work) {
  const int helpers = std::min(threads, count) - 1;
  if (helpers <= 0) {
    for (int i = 0; i < count; ++i) work(i);
    return;
  }
  while (std::ssize(helpers_) < helpers) {
    helpers_.emplace_back(std::bind_front(&WorkerPool::Help, this),
                          static_cast<int>(helpers_.size()));
  }
  std::unique_lock lock(mutex_);
  work_ = &work;
  next_ = 0;
  end_ = count;
  wanted_helpers_ = helpers;
  posted_.notify_all();
  Drain(lock);
  finished_.wait(lock, [this] { return running_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void WorkerPool::Help(const std::stop_token& stop, int helper) {
  UnbindThread();
  std::unique_lock lock(mutex_);
  while (posted_.wait(lock, stop, [&] { return next_ < end_ && helper < wanted_helpers_; })) {
    Drain(lock);
    if (running_ == 0) finished_.notify_one();
  }
}

void WorkerPool::Drain(std::unique_lock<std::mutex>& lock) {
  while (next_ < end_) {
    const int index = next_++;
    ++running_;
    lock.unlock();
    std::exception_ptr error;
    try {
      (*work_)(index);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    --running_;
    if (error && index < end_) {
      end_ = index;
      error_ = std::move(error);
    }
  }
}

}  // namespace caffe::core
