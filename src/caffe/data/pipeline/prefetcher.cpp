#include "caffe/data/pipeline/prefetcher.hpp"

#include <algorithm>
#include <functional>

#include "caffe/device/cpus.hpp"

namespace caffe::core {

/// Small batches go by in less time than a sleeping thread may take to wake, so they get more
/// slots.
static size_t RingSize(size_t depth, size_t batch_bytes) {
  constexpr size_t kSmallRingBytes = size_t{4} << 20;
  constexpr size_t kSmallRingSlots = 16;
  return std::max(depth, std::min(kSmallRingBytes / batch_bytes, kSmallRingSlots));
}

Prefetcher::Prefetcher(BatchLoader& loader, Device device, size_t depth, size_t batch_bytes)
    : loader_(loader) {
  if (device == Device::kGpu) gpu_ = CurrentGpu();
  const std::shared_ptr<CUstream_st> uploads = gpu_ ? MakeStream() : nullptr;
  while (slots_.size() < RingSize(depth, batch_bytes)) slots_.emplace_back(uploads);
  low_water_ = std::max(depth - 1, slots_.size() * 3 / 4);
  thread_ = std::jthread(std::bind_front(&Prefetcher::Produce, this));
}

void Prefetcher::Produce(const std::stop_token& stop) {
  UnbindThread();
  std::unique_lock lock(mutex_);
  while (true) {
    if (waiting() == slots_.size()) {
      drained_.wait(lock, stop, [this] { return waiting() <= low_water_; });
    }
    if (stop.stop_requested()) return;
    Slot& slot = slots_[produced_ % slots_.size()];
    lock.unlock();
    Fill(slot, stop);
    lock.lock();
    ++produced_;
    filled_.notify_one();
  }
}

void Prefetcher::Fill(Slot& slot, const std::stop_token& stop) {
  slot.error = nullptr;
  try {
    if (gpu_ && CurrentGpu() != *gpu_) SelectGpu(*gpu_);
    slot.batch = loader_.Load(slot.memory, stop);
    if (!stop.stop_requested()) slot.memory.Send(slot.batch.host_bytes);
  } catch (...) {
    slot.error = std::current_exception();
  }
  slot.skipped = loader_.TakeSkipped();
  slot.next = loader_.position();
}

bool Prefetcher::ready() {
  std::unique_lock lock(mutex_);
  if (waiting() == 0) return false;
  lock.unlock();
  return slots_[consumed_ % slots_.size()].memory.arrived();
}

Prefetcher::Slot& Prefetcher::Front() {
  std::unique_lock lock(mutex_);
  filled_.wait(lock, [this] { return waiting() > 0; });
  return slots_[consumed_ % slots_.size()];
}

void Prefetcher::Pop() {
  std::unique_lock lock(mutex_);
  ++consumed_;
  const bool wake = waiting() <= low_water_;
  lock.unlock();
  if (wake) drained_.notify_one();
}

}  // namespace caffe::core
