#include "caffe/data/pipeline/staging.hpp"

#include <chrono>
#include <thread>
#include <utility>

#include "caffe/base/log.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

void SleepUntil(const Event& event) {
  while (!event.Done()) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

Staging::Staging(std::shared_ptr<CUstream_st> uploads) : uploads_(std::move(uploads)) {
  if (!uploads_) return;
  sent_.emplace();
  used_.emplace();
}

Staging::~Staging() {
  if (!uploads_) return;
  try {
    sent_->Wait();
    used_->Wait();
  } catch (const DeviceError& error) {
    // At exit the driver may be gone, and then nothing uses the memory.
    VLOG(1) << error.what();
  }
}

void Staging::Reserve(size_t host_bytes, size_t device_bytes) {
  // Batches vary in size, and each new maximum would otherwise be a new allocation.
  const auto with_headroom = [](size_t bytes) { return bytes + bytes / 4; };
  if (!uploads_) {
    if (host_bytes > host_.size()) host_.Reserve(Device::kCpu, with_headroom(host_bytes));
    return;
  }
  SleepUntil(*sent_);
  if (host_bytes > host_.size()) {
    retired_.push_back(std::exchange(host_, Buffer::Pinned(with_headroom(host_bytes))));
  }
  if (device_bytes > device_.size()) {
    retired_.push_back(std::exchange(device_, Buffer(Device::kGpu, with_headroom(device_bytes))));
  }
}

std::byte* Staging::AwaitDevice() const {
  SleepUntil(*used_);
  return device_.data<std::byte>();
}

void Staging::Send(size_t bytes) {
  if (!uploads_) return;
  used_->Block(uploads_.get());
  Upload(device_.data(), host_.data(), bytes, uploads_.get());
  sent_->Record(uploads_.get());
}

const std::byte* Staging::BeginUse() {
  if (!uploads_) return host();
  if (!retired_.empty()) {
    used_->Wait();
    retired_.clear();
  }
  sent_->Block();
  return device_.data<std::byte>();
}

void Staging::EndUse() {
  if (uploads_) used_->Record();
}

}  // namespace caffe::core
