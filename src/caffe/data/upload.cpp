#include "caffe/data/upload.hpp"

#include <glog/logging.h>

#include <chrono>
#include <thread>

#include "caffe/error.hpp"

namespace caffe::core {

Staging::Staging(std::shared_ptr<UploadLane> lane, size_t bytes)
    : lane_(std::move(lane)), host_(Buffer::Pinned(bytes)), device_(Device::kGpu, bytes) {}

Staging::~Staging() {
  try {
    sent_.Wait();
    used_.Wait();
  } catch (const DeviceError& error) {
    // At exit the driver may be gone, and then nothing uses the memory.
    VLOG(1) << error.what();
  }
}

bool Staging::AwaitHost(const std::stop_token& stop) const {
  // Event::Wait would spin, and take a core for the whole of a run that is bound by the GPU.
  while (!sent_.Done()) {
    if (stop.stop_requested()) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

void Staging::Send(size_t bytes) {
  if (CurrentGpu() != lane_->gpu) SelectGpu(lane_->gpu);
  const Stream stream = lane_->stream.get();
  used_.Block(stream);
  Upload(device_.data(), host_.data(), bytes, stream);
  sent_.Record(stream);
}

const std::byte* Staging::BeginUse() const {
  sent_.Block();
  return device_.data<std::byte>();
}

}  // namespace caffe::core
