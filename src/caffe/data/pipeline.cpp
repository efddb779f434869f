#include "caffe/data/pipeline.hpp"

#include <pthread.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>

#include "caffe/data/overwrite.hpp"

namespace caffe::core {
namespace {

/// How many forks lie between the first pipeline's process and this one.
int ForkDepth() {
  static int depth = 0;
  [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

/// Small batches go by in less time than a sleeping thread may take to wake, so they get more
/// slots.
size_t RingSize(size_t depth, size_t batch_bytes) {
  constexpr size_t kSmallRingBytes = size_t{4} << 20;
  constexpr size_t kSmallRingSlots = 16;
  return std::max(depth, std::min(kSmallRingBytes / batch_bytes, kSmallRingSlots));
}

/// The format in which the net reads `images`, if the transform can write it; otherwise plain.
TensorDesc OutputFormat(Device device, const Storage& images, const Shape& shape) {
  const TensorDesc format = images.PreferredFormat(device, shape);
  const bool rounds =
      device == Device::kGpu && images.dtype() == DType::kF32 && IsHalf(format.dtype);
  const bool writable = (format.dtype == images.dtype() || rounds) &&
                        format.stored_count() / shape.batch() <= INT_MAX;
  return writable ? format : format.Plain(images.dtype());
}

}  // namespace

std::shared_ptr<Pipeline> Pipeline::Start(std::unique_ptr<BatchLoader> loader, size_t depth,
                                          Device device) {
  return {new Pipeline(std::move(loader), depth, device), [](const Pipeline* pipeline) {
            // A forked child would wait for ever for threads that it does not have.
            if (!pipeline->orphaned()) delete pipeline;
          }};
}

Pipeline::Pipeline(std::unique_ptr<BatchLoader> loader, size_t depth, Device device)
    : loader_(std::move(loader)),
      slots_(RingSize(depth, loader_->first_batch().bytes())),
      low_water_(std::max(depth - 1, slots_.size() * 3 / 4)),
      forks_at_start_(ForkDepth()),
      uploading_(device == Device::kGpu) {
  if (device == Device::kGpu) {
    UseCurrentGpu();
    for (Slot& slot : slots_) {
      slot.staging = std::make_unique<Staging>(lane_, loader_->first_batch().bytes());
    }
  }
  thread_ = std::thread(&Pipeline::Produce, this);
}

Pipeline::~Pipeline() {
  {
    const std::lock_guard lock(mutex_);
    stop_.request_stop();
  }
  drained_.notify_one();
  thread_.join();
}

bool Pipeline::orphaned() const { return ForkDepth() != forks_at_start_; }

void Pipeline::Produce() {
  std::unique_lock lock(mutex_);
  while (true) {
    if (ready() == slots_.size()) {
      drained_.wait(lock, [this] { return ready() <= low_water_ || stop_.stop_requested(); });
    }
    if (stop_.stop_requested()) return;
    Slot& slot = slots_[produced_ % slots_.size()];
    lock.unlock();
    try {
      Fill(slot);
    } catch (...) {
      slot.error = std::current_exception();
    }
    lock.lock();
    ++produced_;
    filled_.notify_one();
  }
}

void Pipeline::Fill(Slot& slot) {
  const std::stop_token stop = stop_.get_token();
  if (slot.sent && !slot.staging->AwaitHost(stop)) return;
  slot.sent = false;
  bool pinned = false;
  const auto room = [&](size_t bytes) {
    pinned = slot.staging && bytes <= slot.staging->capacity();
    if (!pinned) slot.pageable.Reserve(Device::kCpu, bytes);
    return slot.host = pinned ? slot.staging->host() : slot.pageable.data<std::byte>();
  };
  slot.batch = loader_->Load(room, stop);
  slot.epoch = loader_->epoch();
  if (pinned && uploading_ && !stop.stop_requested()) {
    slot.staging->Send(slot.batch.bytes());
    slot.sent = true;
  }
}

Pipeline::Slot& Pipeline::Acquire(Device device) {
  if (orphaned()) {
    throw Error("the process has forked since this layer was set up; make the net after the fork");
  }
  if (device == Device::kGpu) UseCurrentGpu();
  uploading_ = device == Device::kGpu;
  std::unique_lock lock(mutex_);
  const bool waited = ready() == 0;
  filled_.wait(lock, [this] { return ready() > 0; });
  lock.unlock();
  Slot& slot = slots_[consumed_ % slots_.size()];
  Report(slot, waited);
  return slot;
}

void Pipeline::Release() {
  std::unique_lock lock(mutex_);
  ++consumed_;
  const bool wake = ready() <= low_water_;
  lock.unlock();
  if (wake) drained_.notify_one();
}

void Pipeline::Report(const Slot& slot, bool waited) {
  if (slot.epoch > reported_epoch_) {
    reported_epoch_ = slot.epoch;
    if (Caffe::root_solver() && restart_log_.open()) {
      LOG(INFO) << "Restarting data prefetching from start.";
      restart_log_.Close();
    }
  }
  if (!waited || consumed_ == 0 || !wait_log_.open()) return;
  // The ring also runs empty when the host is far ahead of the GPU, and then data is not late.
  const auto& previous = slots_[(consumed_ - 1) % slots_.size()].staging;
  if (uploading_ && previous && !previous->used()) return;
  LOG(INFO) << "Waiting for data";
  wait_log_.Close();
}

void Pipeline::UseCurrentGpu() {
  if (lane_ && lane_->gpu == CurrentGpu()) return;
  lane_ = std::make_shared<UploadLane>();
  gpu_mean_ = {};
}

void Pipeline::EnsureSent(Slot& slot) {
  const size_t bytes = slot.batch.bytes();
  if (!slot.staging || slot.host != slot.staging->host() || slot.staging->lane() != lane_.get()) {
    // Images of varying size would otherwise cause a new allocation for each new maximum.
    auto staging = std::make_unique<Staging>(lane_, slot.staging ? bytes + bytes / 2 : bytes);
    std::memcpy(staging->host(), slot.host, bytes);
    slot.host = staging->host();
    slot.staging = std::move(staging);
    slot.pageable = {};
    slot.sent = false;
  }
  if (!slot.sent) slot.staging->Send(bytes);
  slot.sent = true;
}

template <typename Real>
void Pipeline::Write(Slot& slot, Device device, Blob<Real>& images, Blob<Real>* labels) {
  const PackedBatch& batch = slot.batch;
  images.Reshape(batch.size, batch.shape.channels, batch.shape.height, batch.shape.width);
  if (labels != nullptr) labels->Reshape(std::vector<int>{batch.size});
  const TensorDesc format = OutputFormat(device, images.data_storage(), Shape(images.shape()));
  const auto job = [&](const std::byte* packed, const Real* mean) {
    return TransformJob<Real>{.placements = reinterpret_cast<const Placement*>(packed),
                              .images = packed,
                              .mean = mean,
                              .scale = loader_->transform().scale(),
                              .batch = batch.size,
                              .shape = batch.shape,
                              .block = format.layout.block,
                              .out = images.data_storage().Write(device, format),
                              .labels = labels != nullptr ? Overwrite(*labels, device) : nullptr};
  };
  const std::span<const Real> mean = loader_->transform().mean<Real>();
  if (device == Device::kCpu) return TransformOnCpu(job(slot.host, mean.data()));

  if (gpu_mean_.size() != mean.size_bytes()) {
    gpu_mean_ = Buffer(Device::kGpu, mean.size_bytes());
    Upload(gpu_mean_.data(), mean.data(), mean.size_bytes());
  }
  EnsureSent(slot);
#ifndef CPU_ONLY
  TransformOnGpu(job(slot.staging->BeginUse(), gpu_mean_.data<Real>()), format.dtype);
#endif
  slot.staging->EndUse();
}

template <typename Real>
void Pipeline::Deliver(Device device, Blob<Real>& images, Blob<Real>* labels) {
  Slot& slot = Acquire(device);
  // If Write fails, for want of memory say, the batch stays for the next call.
  const std::exception_ptr error = std::exchange(slot.error, nullptr);
  if (!error) Write(slot, device, images, labels);
  Release();
  if (error) std::rethrow_exception(error);
}

template void Pipeline::Deliver(Device, Blob<float>&, Blob<float>*);
template void Pipeline::Deliver(Device, Blob<double>&, Blob<double>*);

}  // namespace caffe::core
